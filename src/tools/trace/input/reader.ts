import { printable } from '../../report/table.js';
import type { TraceBuilder } from '../trace-builder.js';
import { CR, LF } from './rows.js';

export const FORMATS = ['lines', 'csv', 'tsv', 'jsonl', 'access-log', 'oracle-general', 'prefix-blocks'] as const;
export const TIME_UNITS = ['s', 'ms', 'us', 'ns'] as const;

export type Format = (typeof FORMATS)[number] | 'recording';
export type TimeUnit = (typeof TIME_UNITS)[number];

/** What the user said about the file. A column is a name, a number from 1 or, except for the key, `none`. */
export interface ReadOptions {
  readonly format?: Format;
  readonly key?: readonly string[];
  readonly size?: string;
  readonly cost?: string;
  readonly time?: string;
  readonly tenant?: string;
  readonly timeUnit?: TimeUnit;
  /** In milliseconds. With a TTL, times that cannot be read are an error; without, they are done without. */
  readonly ttl?: number;
}

/** What a format's reader works with. */
export interface ReadContext {
  readonly head: Buffer;
  readonly options: ReadOptions;
  readonly builder: TraceBuilder;
  /** For the user: how the file was understood, and what was left out. */
  readonly notes: string[];
}

export interface Reader {
  /** A binary reader gets bytes as they come. Any other gets whole lines, the last one with a line end too. */
  readonly binary?: boolean;
  /** `bytes` are padded, and good only during the call. Returns how many it used. The rest comes again, with more. */
  read(bytes: Buffer): number;
  /** The error for bytes that can never be used: the file ends in them, or there are too many. */
  stuck(): Error;
  finish?(): void;
}

export const LONGEST_ROW_BYTES = 2 ** 20;

/** The offset after the last line end that is certain: a CR at the very end may be half of a CRLF. */
export function endOfLines(bytes: Buffer): number {
  for (let at = bytes.length - 1; at >= 0; at--) {
    if (bytes[at] === LF || (bytes[at] === CR && at < bytes.length - 1)) return at + 1;
  }
  return 0;
}

/** A piece of the file for a message: short, quoted and harmless to a terminal. */
export function quoted(text: string): string {
  return `"${printable(text.length > 40 ? `${text.slice(0, 40)}...` : text)}"`;
}
