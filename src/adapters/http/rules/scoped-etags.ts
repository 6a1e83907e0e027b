// A browser keeps one copy of a URL for all its users, and a handler's `ETag` may be the same for all of them, such as
// a row's version. So a scoped response's tag leaves with a mark of its audience, which the handler never sees.
import { digest } from './fields.js';
import type { Audience, CacheRequest } from './request.js';
import type { FieldChanges } from './validation.js';

/** Handlers also write tags without quotes. */
const TAGS = /(?:W\/)?"[^"]*"|[^\s,]+/g;

function markOf({ tenant = '', principal = '' }: Audience): string {
  return `~${digest(JSON.stringify([String(tenant), String(principal)]))}`;
}

export function marked(etag: string, audience: Audience): string {
  return etag.replace(/"?$/, `${markOf(audience)}$&`);
}

/** A request's conditions in the handler's terms. A read loses those that may speak of another user's page. */
export function unmarked(request: CacheRequest): FieldChanges {
  const isRead = request.method === 'GET' || request.method === 'HEAD';
  const changes: Record<string, string | undefined> = isRead ? { 'if-modified-since': undefined } : {};
  for (const name of ['if-match', 'if-none-match', 'if-range']) {
    const tags = request.field(name)?.match(TAGS);
    if (!tags) continue;
    const mark = markOf(request.audience);
    // Without its condition a write would overwrite, so there another's tag stays, and matches nothing.
    const kept = isRead && name !== 'if-match' ? tags.filter((tag) => tag === '*' || tag.includes(mark)) : tags;
    changes[name] = kept.map((tag) => tag.replace(mark, '')).join(', ') || undefined;
    if (name === 'if-range' && kept.length === 0) changes.range = undefined;
  }
  return changes;
}
