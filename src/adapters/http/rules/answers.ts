import type { Readable } from 'node:stream';
import { type CacheStatus, cacheStatus } from '../../../core/port.js';
import type { Transit } from '../transit.js';
import { type Fields, hasNoBody, type ResponseHead, without } from './fields.js';
import type { Profile } from './profile.js';
import { rangeOf } from './ranges.js';
import { type CacheRequest, Trait } from './request.js';
import { marked } from './scoped-etags.js';
import type { StoredHead } from './storage.js';
import { isHeld } from './validation.js';

/** Bytes may be the stored ones: an adapter never lets user code write to them. */
export type Body = Uint8Array | Readable | ReadableStream<Uint8Array>;

/** A response, from the origin or for the client. */
export interface Message extends ResponseHead {
  readonly body: Body;
  /** The budget that its bytes count against while a client receives them. */
  readonly transit?: Transit;
}

export const NO_BYTES: Uint8Array = Buffer.alloc(0);
/** The `detail` of an answer under `serveDisconnected`. */
export const DISCONNECTED = 'disconnected';
/** The status of every answer while `cache.bypass` is in force. */
export const SWITCHED: CacheStatus = { fwd: 'bypass', detail: 'switch' };
export const NO_COOKIES: readonly string[] = [];

const OF_THE_CONTENT = ['content-type', 'content-length', 'content-encoding', 'content-language', 'content-digest'];
/** `Last-Modified` is among them because one user's date says nothing about another's page. */
const FOR_OTHER_CACHES = ['cdn-cache-control', 'surrogate-control', 'expires', 'last-modified'];

/** The fields that the client gets. */
function outward(request: CacheRequest, fields: Fields, status: CacheStatus, profile: Profile): Fields {
  const sent = profile.conceals ? without(fields, FOR_OTHER_CACHES) : { ...fields };
  if (profile.conceals) {
    sent['cache-control'] = /no-store/i.test(fields['cache-control'] ?? '') ? 'private, no-store' : 'private, no-cache';
    if (fields.etag !== undefined) sent.etag = marked(fields.etag, request.audience);
  }
  // It may have been invalidated, and another cache would keep it past its bound and past the purge.
  if (status.detail === DISCONNECTED && !profile.conceals) {
    const limits = fields['cache-control']?.match(/private|no-store|no-transform/gi) ?? [];
    sent['cache-control'] = [...limits, 'no-cache'].join(', ');
    delete sent['cdn-cache-control'];
    delete sent['surrogate-control'];
  }
  sent['cache-status'] = cacheStatus(status, fields['cache-status']);
  return sent;
}

/** What `outward` takes from a response must not come back from earlier middleware. */
function removedFrom(
  { removed }: Pick<ResponseHead, 'removed'>,
  status: CacheStatus,
  profile: Profile,
): Message['removed'] {
  return profile.conceals || status.detail === DISCONNECTED ? [...(removed ?? []), ...FOR_OTHER_CACHES] : removed;
}

/** The origin's response, as it is passed on. */
export function relayed(request: CacheRequest, response: Message, status: CacheStatus, profile: Profile): Message {
  const removed = removedFrom(response, status, profile);
  return { ...response, fields: outward(request, response.fields, status, profile), removed };
}

/** A storable response, whole. It gets an `Age` unless it comes straight from the origin. */
export function whole(
  request: CacheRequest,
  head: StoredHead,
  body: Body,
  age: number | undefined,
  status: CacheStatus,
  profile: Profile,
): Message {
  const fields = outward(request, head.fields, status, profile);
  if (age !== undefined) fields.age = String(Math.floor(age / 1000));
  if (body instanceof Uint8Array && !hasNoBody(head.status)) fields['content-length'] = String(body.length);
  const removed = removedFrom(head, status, profile);
  return { status: head.status, statusText: head.statusText, fields, cookies: NO_COOKIES, removed, body };
}

/** The parameters of `Cache-Status` for a response served without asking the origin. */
export function hitStatus(head: StoredHead, age: number): CacheStatus {
  return { hit: true, ttl: Math.floor(head.lifetime / 1000) - Math.floor(age / 1000) };
}

/** What this request needs of a whole response: all of it, a 304, a range, or its head. */
export function tailor(request: CacheRequest, full: Message, profile: Profile, now: number): Message {
  const { status, fields, cookies, removed, body } = full;
  if (request.traits & Trait.conditional && status >= 200 && status < 300) {
    if (isHeld(request, fields, !profile.conceals, now)) {
      return {
        status: 304,
        statusText: 'Not Modified',
        fields: without(fields, OF_THE_CONTENT),
        cookies,
        removed,
        body: NO_BYTES,
      };
    }
    if (status === 200 && request.method === 'GET' && body instanceof Uint8Array)
      return ranged(request, full, body, now);
  }
  return request.method === 'HEAD' ? { ...full, body: NO_BYTES } : full;
}

function ranged(request: CacheRequest, full: Message, body: Uint8Array, now: number): Message {
  const range = rangeOf(request, full.fields, body.length, now);
  if (range === 'whole') return full;
  if (range === 'unsatisfiable') {
    const fields = { 'content-range': `bytes */${body.length}`, 'cache-status': full.fields['cache-status'] };
    return generated(416, 'Range Not Satisfiable', fields);
  }
  const part = body.subarray(range.first, range.last + 1);
  const fields = without(full.fields, ['content-digest', 'content-md5']);
  fields['content-range'] = `bytes ${range.first}-${range.last}/${body.length}`;
  fields['content-length'] = String(part.length);
  // Compression further out would leave `Content-Range` counting other bytes than those sent.
  fields['cache-control'] = [fields['cache-control'], 'no-transform'].filter(Boolean).join(', ');
  return { ...full, status: 206, statusText: 'Partial Content', fields, body: part };
}

/** A response of the cache's own. */
export function generated(status: number, statusText: string, fields: Fields, text = ''): Message {
  const body = Buffer.from(text);
  const own = { 'cache-control': 'no-store', 'content-type': 'text/plain', 'content-length': String(body.length) };
  return { status, statusText, fields: { ...own, ...fields }, cookies: NO_COOKIES, body };
}

/** The answer to `only-if-cached` when there is no other. */
export function notCached(): Message {
  return generated(504, 'Gateway Timeout', { 'cache-status': cacheStatus({ detail: 'only-if-cached' }) });
}
