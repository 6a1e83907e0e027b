import type { Freshness } from '../../../core/port.js';
import { type Directives, durationOf, NO_DIRECTIVES, parseDirectives } from './directives.js';
import { tokensOf } from './fields.js';
import { type CacheRequest, Trait } from './request.js';
import { hasValidator, type StoredHead } from './storage.js';

const LONGEST_WINDOW_MS = 365 * 86_400_000;
/** How long a stale response is kept, if it can be revalidated or points to variants, and if not. */
const KEEP_USEFUL_MS = 3_600_000;
const KEEP_OTHER_MS = 60_000;

export function directivesOf(request: CacheRequest): Directives {
  if (!(request.traits & Trait.directives)) return NO_DIRECTIVES;
  const pragma = tokensOf(request.field('pragma')).includes('no-cache') ? 'no-cache' : undefined;
  return parseDirectives(request.field('cache-control') ?? pragma);
}

export function ageOf(head: StoredHead, wallTime: number): number {
  return Math.max(0, wallTime - head.bornAt);
}

/** The response's terms as the engine's, counted from now. Time already spent stale comes off the windows. */
export function windowsOf(head: StoredHead, wallTime: number): Omit<Freshness, 'freshUntil'> & { ttl: number } {
  const left = head.lifetime - ageOf(head, wallTime);
  const clamp = (ms: number): number => Math.min(Math.max(0, ms), LONGEST_WINDOW_MS);
  return {
    ttl: clamp(left),
    staleWhileRevalidate: clamp(head.staleWhileRevalidate + Math.min(0, left)),
    staleIfError: clamp(head.staleIfError + Math.min(0, left)),
    keepPrevious: hasValidator(head.fields) || head.fields.vary !== undefined ? KEEP_USEFUL_MS : KEEP_OTHER_MS,
  };
}

/** Whether the request refuses a response of this age, whatever the response allows (RFC 9111, 5.2.1; RFC 8246). */
export function refuses(asked: Directives, head: StoredHead, age: number): boolean {
  if (asked.has('no-cache')) return true;
  const minFresh = durationOf(asked, 'min-fresh');
  if (minFresh !== undefined && head.lifetime - age < minFresh) return true;
  const maxAge = durationOf(asked, 'max-age');
  if (maxAge === undefined) return false;
  if (age >= head.lifetime) return age >= maxAge || !asked.has('max-stale');
  return age >= maxAge && !head.immutable;
}

/** An entry's freshness for one request. `now` is monotonic, like the entry's times. */
export function freshnessFor(
  asked: Directives,
  head: StoredHead,
  entry: Freshness,
  age: number,
  now: number,
): Freshness {
  let { freshUntil, staleWhileRevalidate, staleIfError } = entry;
  if (refuses(asked, head, age)) {
    freshUntil = Math.min(freshUntil, now);
    staleWhileRevalidate = 0;
    staleIfError = 0;
  } else if (head.mayBeStale && asked.has('max-stale')) {
    const accepted = asked.get('max-stale') === '' ? Infinity : (durationOf(asked, 'max-stale') ?? 0);
    if (age - head.lifetime < accepted) freshUntil = Math.max(freshUntil, now + 1);
  }
  if (head.mayBeStale && age - head.lifetime < (durationOf(asked, 'stale-if-error') ?? -Infinity)) {
    staleIfError = Math.max(staleIfError, now + 1 - freshUntil);
  }
  return { freshUntil, staleWhileRevalidate, staleIfError, keepPrevious: entry.keepPrevious };
}
