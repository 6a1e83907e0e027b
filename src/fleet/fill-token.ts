// A fill lease's token. To the server and to release 0.1 it is any text. A successor reads in it what it inherits.
import type { Stamp } from './envelope.js';

/** What the loads of one chain of takeovers have in common. */
export interface Lineage {
  readonly idempotencyKey: string;
  /** Where the log stood before the first load under that key. */
  readonly stamp: Stamp;
  /** A hash of what the authority said before that load, or `''`. */
  readonly revisions: string;
}

export interface FillToken {
  readonly takeovers: number;
  readonly lineage: Lineage | undefined;
}

const TOKEN = /^1:[\w-]+:(\d+):([\w-]+):([\w-]*):(\d+):(\S+)$/;

export function writeToken(random: string, takeovers: number, { idempotencyKey, revisions, stamp }: Lineage): string {
  return `1:${random}:${takeovers}:${idempotencyKey}:${revisions}:${stamp.number}:${stamp.epoch}`;
}

/** A token of another format has nothing to hand down. */
export function readToken(text: string): FillToken {
  const match = TOKEN.exec(text);
  if (match === null) return { takeovers: 0, lineage: undefined };
  const [, takeovers, idempotencyKey, revisions, number, epoch] = match;
  const stamp = { epoch, number: Number(number) };
  return { takeovers: Number(takeovers), lineage: { idempotencyKey, revisions, stamp } };
}
