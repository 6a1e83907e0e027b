import { canonical, fromCanonical } from './canonical.js';

/** The limit on an identity, in characters. V8 hashes longer strings by their length alone. */
export const MAX_KEY_LENGTH = 16_000;

/** One key field as a primitive that a `Map` can look up. `undefined` is an absent optional field. */
export type Part = string | number | bigint | boolean | null | undefined;

/** An identity within one definition: its parts in the order of the schema. */
export type Parts = readonly Part[];

/** Opens the part of a value that is not its own part. A string that opens with it is not its own part either. */
const ENCODED = '\0';

/** Ordinary strings and numbers are their own parts, so that a hit builds no text. */
export function toPart(value: unknown): Part {
  if (typeof value === 'string') {
    if (value.length === 0 || value.charCodeAt(0) !== 0) return value;
  } else if (typeof value === 'number') {
    if (value !== 0 || 1 / value > 0) return value;
  } else if (value === undefined || value === null || typeof value === 'boolean' || typeof value === 'bigint') {
    return value;
  }
  return ENCODED + canonical(value, MAX_KEY_LENGTH, false);
}

export function isEncoded(part: Part): part is string {
  return typeof part === 'string' && part.length > 0 && part.charCodeAt(0) === 0;
}

/** A new copy of the value that `part` stands for. */
export function fromPart(part: Part): unknown {
  return isEncoded(part) ? fromCanonical(part.slice(1)) : part;
}

/** The text by which invalidation knows a part. `7`, `7n` and `'7'` share one, as do all orders of members. */
export function wideText(part: Part): string {
  if (!isEncoded(part)) return String(part);
  const wide = widen(fromPart(part));
  return typeof wide === 'string' ? wide : JSON.stringify(wide);
}

function widen(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return String(value);
  if (value instanceof Date) return value.toISOString();
  if (Array.isArray(value)) return value.map(widen);
  const members = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(members.map(([name, member]) => [name, widen(member)]));
}

/** V8 keeps the whole of a string alive for a slice of 13 characters or more, so a key that is kept is copied. */
export function ownCopy(part: Part): Part {
  return typeof part === 'string' && part.length >= 13 ? [part[0], part.slice(1)].join('') : part;
}
