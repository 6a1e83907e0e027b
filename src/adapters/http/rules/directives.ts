import { parseDictionary } from 'structured-headers';

/** Cache directives by lower-case name. One without an argument maps to `''`. */
export type Directives = ReadonlyMap<string, string>;

export const NO_DIRECTIVES: Directives = new Map();

/** RFC 9111, 1.2.2: larger numbers of seconds are read as this one. */
const MOST_SECONDS = 2 ** 31;
const TIMED = ['max-age', 's-maxage', 'stale-while-revalidate', 'stale-if-error'];

/** A list member, which ends at a comma outside quotes. A quote that is never closed hides nothing. */
const MEMBER = /(?:"(?:[^"\\]|\\.)*"(?=\s*(?:,|$))|[^,])+/g;
/** A longer field is read as `no-store`: matching quotes in it could take quadratic time. */
const LONGEST_FIELD = 2048;
const RESTRICTION = /(?:^|[;\s])(private|no-store|no-cache)(?=$|[;\s=])/gi;

/** Parses `Cache-Control`. Of a repeated directive the first counts. */
export function parseDirectives(text: string | undefined): Directives {
  if (text === undefined) return NO_DIRECTIVES;
  if (text.length > LONGEST_FIELD) return new Map([['no-store', '']]);
  const directives = new Map<string, string>();
  for (const member of text.match(MEMBER) ?? []) {
    const equals = member.indexOf('=');
    const name = (equals < 0 ? member : member.slice(0, equals)).trim().toLowerCase();
    const argument = equals < 0 ? '' : member.slice(equals + 1).trimEnd();
    const quoted = /^"(.*)"$/.exec(argument)?.[1];
    if (!directives.has(name)) directives.set(name, quoted ?? argument);
    // `private; max-age=60` is malformed, but its author's wish is plain.
    if (quoted !== undefined) continue;
    for (const [, restriction] of member.matchAll(RESTRICTION)) directives.set(restriction.toLowerCase(), '');
  }
  return directives;
}

/** Parses `CDN-Cache-Control`. RFC 9213 has an empty or invalid field ignored as a whole. */
export function parseTargeted(text: string | undefined): Directives | undefined {
  if (text === undefined) return undefined;
  const directives = new Map<string, string>();
  try {
    for (const [name, [value]] of parseDictionary(text)) {
      if (TIMED.includes(name) && !Number.isInteger(value)) return undefined;
      if (value !== false) directives.set(name, typeof value === 'number' ? String(value) : '');
    }
  } catch {
    return undefined;
  }
  return directives.size > 0 ? directives : undefined;
}

/** A number of seconds, in milliseconds. Anything but digits counts as 0. */
export function deltaMs(text: string): number {
  return /^\d+$/.test(text) ? Math.min(Number(text), MOST_SECONDS) * 1000 : 0;
}

export function durationOf(directives: Directives, name: string): number | undefined {
  const text = directives.get(name);
  return text === undefined ? undefined : deltaMs(text);
}
