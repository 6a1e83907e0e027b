import { unescape as percentDecode } from 'node:querystring';
import { MAX_TAG_LENGTH } from '../../../core/port.js';
import type { Fields } from './fields.js';
import { type CacheRequest, normalHost } from './request.js';

const URL_TAG_PREFIX = 'safehit:url:';
/** Below the engine's limit, which also counts the implied ones. */
const MOST_TAGS = 1000;

/** Covers a URL under every scheme, scope and variant. */
export function tagOfUrl(host: string, target: string): string {
  return `${URL_TAG_PREFIX}${host} ${target}`;
}

/** A tag as it is written in a header and given to a CDN: printable ASCII without a space or a comma. */
export function encodeTag(tag: string): string {
  return tag.replace(/[^\w.:/=@+~-]+/g, (run) => Buffer.from(run).toString('hex').replace(/../g, '%$&').toUpperCase());
}

/** The tags of a response, or `undefined` if they pass a limit: one that lost a tag would survive its purge. */
export function tagsOf(fields: Fields): string[] | undefined {
  const listed = fields['cache-tag']?.split(',').map((tag) => tag.trim()) ?? [];
  const written = [...listed, ...`${listed.join(' ')} ${fields['surrogate-key'] ?? ''}`.split(/[\s,]+/)];
  // A tag with a percent sign may be one that `encodeTag` wrote, or may be meant as it stands.
  const tags = new Set(written.flatMap((tag) => [tag, percentDecode(tag)]));
  tags.delete('');
  const all = [...tags];
  return all.length > MOST_TAGS || all.some((tag) => tag.length > MAX_TAG_LENGTH) ? undefined : all;
}

/** What an unsafe request makes stale: its own URL, and those on the same host that its response names (RFC 9111, 4.4). */
export function tagsChangedBy(request: CacheRequest, fields: Fields): string[] {
  const tags = new Set([tagOfUrl(request.host, request.target)]);
  const base = `http://${request.host}${request.target}`;
  for (const reference of [fields.location, fields['content-location']]) {
    if (reference === undefined || !URL.canParse(reference, base)) continue;
    const url = new URL(reference, base);
    if (normalHost(url.host) === request.host) tags.add(tagOfUrl(request.host, url.pathname + url.search));
  }
  return [...tags];
}

/** A CDN sees unsafe requests itself, and a definition's shape tag would purge all of its responses every time. */
export function isForCdn(tag: string): boolean {
  return !tag.startsWith(URL_TAG_PREFIX) && !tag.startsWith('safehit:shape:');
}
