import type { IncomingMessage } from 'node:http';
import type { Cache } from '../../cache.js';
import { invalidOption } from '../../options/units.js';
import { claim, refresherFor, replayOf } from '../node/replay.js';
import { type MiddlewareOptions, openRoute, PUBLIC } from '../options.js';
import type { Origin, OriginResponse } from '../origin.js';
import type { ResponseCache } from '../response-cache.js';
import type { Message } from '../rules/answers.js';
import { governsCaching, without } from '../rules/fields.js';
import type { Audience, CacheRequest } from '../rules/request.js';
import type { FieldChanges } from '../rules/validation.js';
import { changed, fieldsOf, fromResponse, partsOf, requestAt } from './messages.js';

/** The parts of Hono's context that the cache uses. */
export interface HonoContextLike {
  readonly req: { raw: Request };
  readonly env: unknown;
  get res(): Response;
  set res(response: Response | undefined);
  newResponse(body: never, init?: never): Response;
}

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
  checkHandler(handler);
  return (...args) => {
    const [incoming, ...rest] = args;
    const audience = audienceOf(...args);
    const request = requestOf(incoming, audience);
    const hit = audience && responses.hit(request);
    if (hit !== undefined) return new Response(...partsOf(hit));
    const origin: Origin = {
      send: async (changes) => fromResponse(await handler(rewritten(incoming, changes), ...rest)),
      async refresh(changes, signal) {
        const again = new Request(incoming.url, { headers: changed(incoming.headers, changes), signal });
        return fromResponse(await handler(again, ...rest));
      },
      signal: incoming.signal,
    };
    return respond(responses, request, audience, origin).then((message) => new Response(...partsOf(message)));
  };
}

/**
 * The same as `cacheMiddleware`, for Hono. Put it after authentication.
 *
 * @example
 * app.use('/me/*', honoCache<Context<Env>>(cache, {
 *   scope: 'principal', tenant: (c) => c.var.user.tenant, principal: (c) => c.var.user.id,
 * }));
 */
export function honoCache<C extends HonoContextLike = HonoContextLike>(
  cache: Cache,
  options: MiddlewareOptions<[C]> = {},
): (c: C, next: () => Promise<void>) => Promise<Response> {
  const { responses, audienceOf } = openRoute(cache, options, 'honoCache');
  return async (c, next) => {
    const incoming = (c.env as { incoming?: IncomingMessage } | undefined)?.incoming;
    const audience = audienceOf(c);
    const request = requestOf(c.req.raw, audience);
    const replay = replayOf(incoming, responses);
    const hit = audience && !replay ? responses.hit(request) : undefined;
    if (hit !== undefined) return responseIn(c, hit);

    const earlier = fieldsOf(c.newResponse(null as never).headers);
    let ran = false;
    const run = async (changes: FieldChanges): Promise<OriginResponse> => {
      ran = true;
      c.req.raw = rewritten(c.req.raw, changes);
      await next();
      return handlersPart(fromResponse(c.res), earlier);
    };
    if (replay !== undefined) {
      await claim(replay, request, run);
      return replace(c, new Response());
    }
    const refresh = incoming && refresherFor(incoming, request, responses);
    const message = await respond(responses, request, audience, { send: run, refresh, signal: c.req.raw.signal });
    if (!ran) return responseIn(c, message);
    const own = without(earlier, Object.keys(earlier).filter(governsCaching));
    return replace(c, new Response(...partsOf({ ...message, fields: { ...own, ...message.fields } })));
  };
}

function requestOf({ method, url, headers }: Request, audience: Audience | undefined): CacheRequest {
  return requestAt(method, url, fieldsOf(headers), audience ?? PUBLIC);
}

function respond(
  responses: ResponseCache,
  request: CacheRequest,
  audience: Audience | undefined,
  origin: Origin,
): Promise<Message> {
  return audience ? responses.respond(request, origin) : responses.bypass(request, origin);
}

function rewritten(request: Request, changes: FieldChanges): Request {
  const same = Object.entries(changes).every(([name, value]) => (request.headers.get(name) ?? undefined) === value);
  return same ? request : new Request(request, { headers: changed(request.headers, changes) });
}

/** Leaves out what earlier middleware set, such as a request id: it sets that again for every request. */
function handlersPart(response: OriginResponse, earlier: Record<string, string>): OriginResponse {
  const names = Object.keys(earlier).filter((name) => !governsCaching(name) && earlier[name] === response.fields[name]);
  return { ...response, fields: without(response.fields, names) };
}

/** With the fields that earlier middleware has prepared. */
function responseIn(c: HonoContextLike, message: Message): Response {
  const [body, init] = partsOf(message);
  return c.newResponse(body as never, init as never);
}

/** Hono would otherwise copy the old response's fields over the new one's. */
function replace(c: HonoContextLike, response: Response): Response {
  c.res = undefined;
  c.res = response;
  return response;
}

function checkHandler(handler: unknown): void {
  if (typeof handler !== 'function') throw invalidOption('cacheHandler: the second argument', 'a function');
}
