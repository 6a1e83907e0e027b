import { parseDate } from './dates.js';
import type { Fields } from './fields.js';
import type { CacheRequest } from './request.js';

/** Both ends are included. */
export interface ByteRange {
  readonly first: number;
  readonly last: number;
}

/** The part of a whole body that a request asks for. Several ranges, or a malformed one, get the whole, as RFC 9110 allows. */
export function rangeOf(
  request: CacheRequest,
  fields: Fields,
  length: number,
  now: number,
): ByteRange | 'whole' | 'unsatisfiable' {
  const [, from, to] = /^bytes=(\d*)-(\d*)$/i.exec(request.field('range') ?? '') ?? [];
  if (!(from || to) || length === 0 || !isSameVersion(request.field('if-range'), fields, now)) return 'whole';
  if (from && to && Number(to) < Number(from)) return 'whole';
  const first = from ? Number(from) : Math.max(0, length - Number(to));
  const last = from && to ? Math.min(Number(to), length - 1) : length - 1;
  return first < length ? { first, last } : 'unsatisfiable';
}

/** `If-Range` needs a strong validator: an ETag without `W/`, or a date at least a second before the response's own. */
function isSameVersion(ifRange: string | undefined, fields: Fields, now: number): boolean {
  if (ifRange === undefined) return true;
  if (ifRange.startsWith('"')) return ifRange === fields.etag;
  const modified = ifRange === fields['last-modified'] ? parseDate(ifRange, now) : undefined;
  return modified !== undefined && modified < (parseDate(fields.date, now) ?? modified);
}
