import { checkOptionNames, checkType, invalidOption } from '../../../core/port.js';
import type { Cache, ScopeId } from '../../../index.js';
import { checkId, defaultName, type HttpCacheOptions, openResponses, PUBLIC } from '../options.js';
import type { Origin, OriginResponse } from '../origin.js';
import type { ResponseCache } from '../response-cache.js';
import type { Message } from '../rules/answers.js';
import { type Fields, tokensOf, without } from '../rules/fields.js';
import type { Audience } from '../rules/request.js';
import type { FieldChanges } from '../rules/validation.js';
import { Fetched } from './fetched.js';
import { changed, fieldsOf, fromResponse, partsOf, requestAt } from './messages.js';

type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

export interface CachedFetchOptions extends HttpCacheOptions {
  /** What makes the requests. It must decode bodies as the global `fetch` does, which is the default. */
  fetch?: Fetch;
}

/** A `fetch` that caches by the rules of a shared cache. */
export interface CachedFetch extends Fetch {
  /** A `fetch` for one principal, which also keeps `private` responses and answers to requests with credentials. */
  as(who: { tenant: ScopeId; principal: ScopeId }): Fetch;
}

/** The `cache` option of a request, as directives. */
const MODES: Readonly<Record<string, string | undefined>> = {
  'no-store': 'no-store',
  reload: 'no-cache',
  'no-cache': 'max-age=0',
  'force-cache': 'max-stale',
  'only-if-cached': 'max-stale, only-if-cached',
};
/** The codings that `fetch` undoes on every supported Node release. It leaves the header in place all the same. */
const DECODED = ['gzip', 'x-gzip', 'deflate', 'br'];

/**
 * Wraps `fetch` for calls to other services. A server acts for many users, so nothing `private` is kept, nor an answer
 * to a request with credentials unless it says `public` or `s-maxage`.
 *
 * @example
 * const fetch = cachedFetch(cache);
 * await fetch('https://rates.example/eur');
 * await fetch.as({ tenant, principal })('https://mail.example/inbox', { headers: { authorization } });
 */
export function cachedFetch(cache: Cache, options: CachedFetchOptions = {}): CachedFetch {
  checkOptionNames(options, ['name', 'maxBodyBytes', 'fetch'], 'cachedFetch');
  // Taken now, so that the result can be installed as the global `fetch`.
  const transport = checkType(options.fetch, 'function', 'cachedFetch: fetch') ?? globalThis.fetch;
  const name = options.name ?? defaultName(cache, 'fetch');
  const shared = openResponses(cache, 'fetch', 'public', { ...options, name }, 'cachedFetch');
  let personal: ResponseCache | undefined;
  const as: CachedFetch['as'] = (who) => {
    const [tenant, principal] = (['tenant', 'principal'] as const).map((field) => {
      const id = checkId(who?.[field], `fetch.as: ${field}`);
      if (id === undefined) throw invalidOption(`fetch.as: ${field}`, 'given, and not empty');
      return id;
    });
    personal ??= openResponses(cache, 'fetch', 'principal', { ...options, name: `${name}.principal` }, 'cachedFetch');
    return fetchFor(personal, { tenant, principal }, transport);
  };
  return Object.assign(fetchFor(shared, PUBLIC, transport), { as });
}

function fetchFor(responses: ResponseCache, audience: Audience, transport: Fetch): Fetch {
  return async (input, init = {}) => {
    const base = typeof input === 'object' && 'url' in input ? input : undefined;
    const url = new URL(base?.url ?? input.toString());
    if (!/^https?:$/.test(url.protocol) || url.username || url.password) return transport(input, init);
    const signal = (init.signal === undefined ? base?.signal : init.signal) ?? undefined;
    signal?.throwIfAborted();
    const given = init.headers ?? base?.headers;
    const headers = given && new Headers(given);
    const fields = headers ? fieldsOf(headers) : {};
    const mode = MODES[(init as { cache?: string }).cache ?? base?.cache ?? 'default'];
    if (mode) fields['cache-control'] = [mode, fields['cache-control'] ?? ''].join();
    const redirect = init.redirect ?? base?.redirect ?? 'follow';
    const method = (init.method ?? base?.method ?? 'GET').toUpperCase();
    const request = requestAt(
      method,
      url.href,
      fields,
      audience,
      redirect === 'manual' ? ' manual' : redirect === 'error' ? ' error' : '',
    );
    // Each of these can change the response, or who is asking, in a way that no header shows.
    const opaque =
      init.dispatcher || init.integrity || base?.integrity || init.referrer || init.body || 'host' in fields;
    const hit = opaque ? undefined : responses.hit(request);
    if (hit !== undefined) return responseOf(hit, url, false);

    let last: Response | undefined;
    const ask = async (changes: FieldChanges, abort: AbortSignal | undefined): Promise<OriginResponse> => {
      const sent = { ...init, headers: changed(headers ?? new Headers(), changes), signal: abort ?? null };
      last = await transport(base ?? url, sent);
      // The stored validators were for this URL, not for where it now leads.
      const misled = last.redirected && last.status === 304 && Object.values(changes).some(Boolean);
      return misled ? ask({}, abort) : decoded(last);
    };
    const origin: Origin = { send: ask, refresh: ask, signal };
    const message = await (opaque ? responses.bypass(request, origin) : responses.respond(request, origin));
    // `Response` cannot be built with such a status, and nothing has touched this one.
    if (last !== undefined && message.status > 599) return last;
    const followed = last?.redirected && last.status === message.status ? last.url : undefined;
    return responseOf(message, followed ? new URL(followed) : url, followed !== undefined, signal);
  };
}

/** A response whose fields describe the bytes that `fetch` hands over. */
function decoded(response: Response): OriginResponse {
  const message = fromResponse(response);
  const { fields } = message;
  const codings = tokensOf(fields['content-encoding']).filter((coding) => coding !== 'identity');
  if (response.redirected) return { ...message, refusal: 'redirected', redirectedTo: response.url };
  if (!codings.every((coding) => DECODED.includes(coding))) return { ...message, refusal: 'encoding' };
  const plain =
    codings.length > 0 && response.body !== null
      ? without(fields, ['content-encoding', 'content-length', 'content-digest'])
      : fields;
  return { ...message, fields: plain, refusal: showsBreak(response, fields) ? undefined : 'unframed' };
}

/** Whether reading the body fails if its connection breaks. A response without a URL came over no connection. */
function showsBreak({ body, url }: Response, fields: Fields): boolean {
  if (body === null || fields['content-length'] !== undefined) return true;
  // `fetch` takes the end of such a connection for the end of the body, even before the last chunk.
  if (tokensOf(fields.connection).includes('close')) return false;
  return url === '' || tokensOf(fields['transfer-encoding']).at(-1) === 'chunked';
}

function responseOf(message: Message, url: URL, redirected: boolean, signal?: AbortSignal): Response {
  const { href, hash } = url;
  return new Fetched(...partsOf(message, signal), { url: hash ? href.slice(0, -hash.length) : href, redirected });
}
