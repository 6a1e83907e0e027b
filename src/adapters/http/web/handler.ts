import { invalidOption } from '../../../core/port.js';
import type { Cache } from '../../../index.js';
import { type MiddlewareOptions, openRoute } from '../options.js';
import type { Origin } from '../origin.js';
import { changed, fromResponse, incomingIn, partsOf, requestOf, rewritten } from './messages.js';

/**
 * Caches a handler from `Request` to `Response`, by the rules of `cacheMiddleware`. Authenticate before calling it:
 * the scope's functions get the same arguments as the handler.
 *
 * @example
 * const handle = cacheHandler(cache, async (request) => Response.json(await catalog(), { headers }));
 */
export function cacheHandler<Rest extends unknown[]>(
  cache: Cache,
  handler: (request: Request, ...rest: Rest) => Response | Promise<Response>,
  options: MiddlewareOptions<[Request, ...Rest]> = {},
): (request: Request, ...rest: Rest) => Response | Promise<Response> {
  const { responses, audienceOf } = openRoute(cache, options, 'cacheHandler');
  if (typeof handler !== 'function') throw invalidOption('cacheHandler: the second argument', 'a function');
  return (...args) => {
    const [raw, ...rest] = args;
    const audience = audienceOf(...args);
    const incoming = incomingIn(rest[0]);
    const hit = audience && responses.hit(requestOf(raw, incoming, audience));
    if (hit !== undefined) return new Response(...partsOf(hit));
    const origin: Origin = {
      send: async (changes) => fromResponse(await handler(rewritten(raw, changes), ...rest)),
      async refresh(changes, signal) {
        const again = new Request(raw.url, { headers: changed(raw.headers, changes), signal });
        return fromResponse(await handler(again, ...rest));
      },
      signal: raw.signal,
    };
    const request = requestOf(raw, incoming, audience);
    const answer = audience ? responses.respond(request, origin) : responses.bypass(request, origin);
    return answer.then((message) => new Response(...partsOf(message)));
  };
}
