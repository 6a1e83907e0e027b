import type { IncomingMessage } from 'node:http';
import type { Cache } from '../../cache.js';
import { invalidOption } from '../../options/units.js';
import { claim, refresherFor, replayOf } from '../node/replay.js';
import { type MiddlewareOptions, openRoute, PUBLIC } from '../options.js';
import type { Origin, OriginResponse } from '../origin.js';
import type { ResponseCache } from '../response-cache.js';
import { type Message, NO_BYTES } from '../rules/answers.js';
import { governsCaching, joinVary, without } from '../rules/fields.js';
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
    const replay = replayOf(incoming, responses);
    const hit = audience && !replay ? responses.hit(glanceAt(c.req.raw, incoming, audience)) : undefined;
    if (hit !== undefined) return responseIn(c, hit);

    const request = requestOf(c.req.raw, audience);
    const earlier = earlierFields(c);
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

/**
 * On Node, building `Headers` costs more than a whole hit. Node's own fields say what kind of request it is; a value,
 * which earlier middleware may have set, is still read from the `Request`.
 */
function glanceAt(raw: Request, incoming: IncomingMessage | undefined, audience: Audience): CacheRequest {
  if (incoming?.headers === undefined) return requestOf(raw, audience);
  const request = requestAt(raw.method, raw.url, incoming.headers, audience);
  request.field = (name) => raw.headers.get(name) ?? undefined;
  return request;
}

/** What earlier middleware has set with `c.header`. A probe's type is Hono's default, and not among them. */
function earlierFields(c: HonoContextLike): Record<string, string> {
  const fields: Record<string, string> = {};
  for (const [name, value] of c.newResponse(NO_BYTES as never).headers) {
    if (name !== 'content-type') fields[name] = value;
  }
  return fields;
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
  const { url, method, headers, signal } = request;
  if (same || (method !== 'GET' && method !== 'HEAD')) return request;
  // From its parts: a server's lightweight Request is not always one that the constructor can copy.
  return new Request(url, { method, headers: changed(headers, changes), signal });
}

/** Leaves out what earlier middleware set, such as a request id: it sets that again for every request. */
function handlersPart(response: OriginResponse, earlier: Record<string, string>): OriginResponse {
  const names = Object.keys(earlier).filter((name) => !governsCaching(name) && earlier[name] === response.fields[name]);
  return { ...response, fields: without(response.fields, names) };
}

/** With the fields that earlier middleware has prepared. */
function responseIn(c: HonoContextLike, message: Message): Response {
  const [body, init] = partsOf(message);
  const earlier = earlierFields(c);
  if (Object.keys(earlier).length === 0) return new Response(body, init);
  const response = c.newResponse(body as never, init as never);
  if (earlier.vary !== undefined) response.headers.set('vary', joinVary(message.fields.vary, earlier.vary));
  return replace(c, response);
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
