// The standard load, and what its processes say to each other.
import type { Servers, SubjectName } from './subjects.js';

export const PROCESSES = 4;
export const KEYS = 2000;
export const READS_PER_SECOND = 2000;
export const WRITES_PER_SECOND = 20;
/** The share of reads for keys that are never seen again. */
export const NEW_KEYS = 0.02;
/** The calls a second that the origin can take. It normally gets 60. */
export const CAPACITY = 180;

/** Milliseconds on the machine's monotonic clock, which all processes share. */
export const now = (): number => Number(process.hrtime.bigint()) / 1e6;

/** What can go wrong with the first process. */
export type Sickness = 'hung loader' | 'slow batch' | 'blocked';

export interface Plan {
  readonly index: number;
  readonly subject: SubjectName;
  readonly servers: Servers;
  readonly sickness: Sickness | undefined;
}

/** `version` is absent if it failed. */
export interface Operation {
  readonly kind: 'read' | 'write';
  readonly id: number;
  readonly began: number;
  ended: number;
  version?: number;
  behindMs?: number | undefined;
}

export type Question = { readonly ticket: number; readonly kind: 'read' | 'write'; readonly id: number };
export type Reply = { readonly ticket: number; readonly version: number | undefined };
export type Order = 'start' | 'fall sick' | 'stop';
