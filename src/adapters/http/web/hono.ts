import type { Cache } from '../../../index.js';
import { claim, refresherFor, replayOf } from '../node/replay.js';
import { type MiddlewareOptions, openRoute } from '../options.js';
import type { Origin, OriginResponse } from '../origin.js';
import type { ResponseCache } from '../response-cache.js';
import { type Message, NO_BYTES } from '../rules/answers.js';
import { type Fields, governsCaching, joinVary, without } from '../rules/fields.js';
import type { Audience } from '../rules/request.js';
import type { FieldChanges } from '../rules/validation.js';
import { fieldsOf, fromResponse, incomingIn, partsOf, requestOf, rewritten } from './messages.js';

/** The parts of Hono's context that the cache uses. */
export interface HonoContextLike {
  readonly req: { raw: Request; readonly matchedRoutes?: readonly { readonly handler: unknown }[] };
  readonly env: unknown;
  get res(): Response;
  set res(response: Response | undefined);
  newResponse(body: never): Response;
}

type Next = () => Promise<void>;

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
): (c: C, next: Next) => Promise<Response> {
  const { responses, audienceOf } = openRoute(cache, options, 'honoCache');
  return async function middleware(c, next) {
    const incoming = incomingIn(c.env);
    const audience = audienceOf(c);
    const hit =
      audience && !replayOf(incoming, responses) ? responses.hit(requestOf(c.req.raw, incoming, audience)) : undefined;
    if (hit === undefined) return handle(responses, c, next, audience);
    const isFirst = c.req.matchedRoutes?.[0].handler === middleware;
    return isFirst ? new Response(...partsOf(hit)) : responseIn(c, hit, earlierFields(c));
  };
}

async function handle(
  responses: ResponseCache,
  c: HonoContextLike,
  next: Next,
  audience: Audience | undefined,
): Promise<Response> {
  const incoming = incomingIn(c.env);
  const request = requestOf(c.req.raw, incoming, audience);
  const earlier = earlierFields(c);
  let ran = false;
  const send = async (changes: FieldChanges): Promise<OriginResponse> => {
    ran = true;
    c.req.raw = rewritten(c.req.raw, changes);
    await next();
    return handlersPart(fromResponse(c.res), earlier);
  };
  const replay = replayOf(incoming, responses);
  if (replay !== undefined) {
    await claim(replay, request, send);
    return replace(c, new Response());
  }
  const origin: Origin = {
    send,
    refresh: incoming && refresherFor(incoming, request, responses),
    signal: c.req.raw.signal,
  };
  const message = await (audience ? responses.respond(request, origin) : responses.bypass(request, origin));
  if (!ran) return responseIn(c, message, earlier);
  const own = without(earlier, Object.keys(earlier).filter(governsCaching));
  return replace(c, new Response(...partsOf({ ...message, fields: { ...own, ...message.fields } })));
}

/** What earlier middleware has set with `c.header`, which shows only in a response. The type is Hono's default. */
function earlierFields(c: HonoContextLike): Fields {
  return without(fieldsOf(c.newResponse(NO_BYTES as never).headers), ['content-type']);
}

/** Leaves out what earlier middleware set, such as a request id: it sets that again for every request. */
function handlersPart(response: OriginResponse, earlier: Fields): OriginResponse {
  const names = Object.keys(earlier).filter((name) => !governsCaching(name) && earlier[name] === response.fields[name]);
  return { ...response, fields: without(response.fields, names) };
}

/** An answer without the handler, with the fields that earlier middleware has prepared. */
function responseIn(c: HonoContextLike, message: Message, earlier: Fields): Response {
  const fields = { ...earlier, ...message.fields };
  if (earlier.vary !== undefined) fields.vary = joinVary(message.fields.vary, earlier.vary);
  // Only `Headers` has the cookies one by one.
  const cookies =
    earlier['set-cookie'] === undefined ? message.cookies : c.newResponse(NO_BYTES as never).headers.getSetCookie();
  return replace(c, new Response(...partsOf({ ...message, fields: without(fields, ['set-cookie']), cookies })));
}

/** Hono would otherwise copy the old response's fields over the new one's. */
function replace(c: HonoContextLike, response: Response): Response {
  c.res = undefined;
  c.res = response;
  return response;
}
