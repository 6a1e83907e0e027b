import type { IncomingMessage } from 'node:http';
import { compare } from '../rules/policy.js';
import type { CacheRequest } from '../rules/request.js';
import { applyChanges, editsOf } from '../rules/validation.js';

/** What frameworks and their middleware have made of a request by the time that it reaches the cache. */
interface Parsed {
  originalUrl?: unknown;
  query?: unknown;
  cookies?: unknown;
  signedCookies?: unknown;
}

/** Takes from a request what its policy ignores. A handler that saw it could put it in everybody's page. */
export function conform(req: IncomingMessage, parsed: Parsed, request: CacheRequest): void {
  const { policy, method } = request;
  if (policy === undefined || (method !== 'GET' && method !== 'HEAD')) return;
  applyChanges(req.headers, editsOf(request));
  req.url &&= policy.target(req.url);
  const routed = req as Parsed;
  if (typeof routed.originalUrl === 'string') routed.originalUrl = policy.target(routed.originalUrl);
  prune(parsed.query, policy.ignoresParameter, policy.sortsQuery);
  prune(parsed.cookies, policy.ignoresCookie, false);
  prune(parsed.signedCookies, policy.ignoresCookie, false);
}

/** In place, since some frameworks allow no assignment. */
function prune(record: unknown, ignores: ((name: string) => boolean) | undefined, sorts: boolean): void {
  if (typeof record !== 'object' || record === null) return;
  const members = Object.entries(record);
  if (sorts) members.sort(([a], [b]) => compare(a, b));
  for (const [name, value] of members) {
    Reflect.deleteProperty(record, name);
    if (!ignores?.(name))
      Reflect.defineProperty(record, name, { value, enumerable: true, writable: true, configurable: true });
  }
}
