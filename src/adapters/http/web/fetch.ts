import { CONNECTION_OPTIONS, checkOptionNames, checkType, invalidOption, ownOptions } from '../../../core/port.js';
import type { Cache, ScopeId } from '../../../index.js';
import { discard } from '../body.js';
import { checkId, defaultName, type HttpCacheOptions, OPTIONS, openResponses, PUBLIC } from '../options.js';
import type { Origin, OriginResponse } from '../origin.js';
import type { ResponseCache } from '../response-cache.js';
import { type Message, notCached } from '../rules/answers.js';
import { type Fields, tokensOf, without } from '../rules/fields.js';
import { type Policy, policyOf } from '../rules/policy.js';
import type { Audience } from '../rules/request.js';
import { directivesOf } from '../rules/reuse.js';
import type { FieldChanges } from '../rules/validation.js';
import { Fetched } from './fetched.js';
import { changed, fieldsOf, fromResponse, partsOf, requestAt } from './messages.js';
import { type Fetch, Transport } from './transport.js';

export interface CachedFetchOptions extends HttpCacheOptions {
  /** What makes the requests. It must decode bodies as the global `fetch` does, which is the default. */
  fetch?: Fetch;
  /**
   * Says that nothing below the cache depends on who is calling. By default callers share responses only through Node's
   * own `fetch` as it comes, since a wrapper, a dispatcher or a tracer could add a user's credentials or change the URL.
   */
  sameForEveryone?: boolean;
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
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
/** The limit of `fetch` itself, and the fields that it keeps from another origin. */
const MOST_REDIRECTS = 20;
const FOR_ONE_ORIGIN = { authorization: undefined, 'proxy-authorization': undefined, cookie: undefined };

/** Who asks, and through what. */
interface Client {
  readonly responses: ResponseCache;
  readonly audience: Audience;
  readonly policy: Policy | undefined;
  readonly transport: Transport;
}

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
  checkOptionNames(options, [...OPTIONS, 'fetch', 'sameForEveryone'], 'cachedFetch');
  const transport = new Transport(
    checkType(options.fetch, 'function', 'cachedFetch: fetch'),
    checkType(options.sameForEveryone, 'boolean', 'cachedFetch: sameForEveryone'),
  );
  const common = { transport, policy: policyOf(options, 'cachedFetch') };
  const name = checkType(options.name, 'string', 'cachedFetch: name') ?? defaultName(cache, 'fetch');
  const shared = openResponses(cache, 'fetch', 'public', options, 'cachedFetch', name);
  let personal: ResponseCache | undefined;
  const as: CachedFetch['as'] = (who) => {
    const [tenant, principal] = (['tenant', 'principal'] as const).map((field) => {
      const id = checkId(who?.[field], `fetch.as: ${field}`);
      if (id === undefined) throw invalidOption(`fetch.as: ${field}`, 'given, and not empty');
      return id;
    });
    personal ??= openResponses(cache, 'fetch', 'principal', options, 'cachedFetch', `${name}.principal`);
    return fetchFor({ ...common, responses: personal, audience: { tenant, principal } });
  };
  return Object.assign(fetchFor({ ...common, responses: shared, audience: PUBLIC }), { as });
}

function fetchFor(client: Client): Fetch {
  return (input, init) => fetchOnce(client, input, init ?? {}, 0);
}

/** One request. `hops` counts the redirects that have led to it. */
async function fetchOnce(
  client: Client,
  input: string | URL | Request,
  options: RequestInit,
  hops: number,
): Promise<Response> {
  // A `Request` that stands for the options has a body that only another `Request` can take over.
  if ('bodyUsed' in options) return fetchOnce(client, new Request(input, options), {}, hops);
  const init = ownOptions(options);
  const { responses, audience, policy, transport } = client;
  const base = typeof input === 'object' && 'url' in input ? input : undefined;
  const url = new URL(base?.url ?? input.toString());
  if (!/^https?:$/.test(url.protocol) || url.username || url.password) return transport.fetch(input, init);
  const signal = (init.signal === undefined ? base?.signal : init.signal) ?? undefined;
  signal?.throwIfAborted();
  const given = init.headers ?? base?.headers;
  const headers = given && new Headers(given);
  const fields = headers ? fieldsOf(headers) : {};
  const mode = MODES[(init as { cache?: string }).cache ?? base?.cache ?? 'default'];
  if (mode) fields['cache-control'] = [mode, fields['cache-control'] ?? ''].join();
  const redirect = init.redirect ?? base?.redirect ?? 'follow';
  const method = (init.method ?? base?.method ?? 'GET').toUpperCase();
  const setting = redirect === 'follow' ? '' : ` ${redirect}`;
  const asked = requestAt(method, url.href, fields, audience, setting);
  // Each of these can change the response, or who is asking, in a way that no header shows.
  const referrer = init.referrer || base?.referrer.replace('about:client', '');
  const connects = CONNECTION_OPTIONS.some((name) => Reflect.get(init, name));
  const opaque = connects || init.integrity || base?.integrity || referrer || init.body || 'host' in fields;
  const isRead = method === 'GET' || method === 'HEAD';
  const mayDiffer = (): boolean => responses.profile.shared && !transport.treatsAllAlike(base);
  const detail = isRead && !opaque && mayDiffer() ? 'transport' : undefined;
  if (detail !== undefined) transport.warn(base);
  const bypasses = opaque || detail !== undefined;
  const request = opaque ? asked : asked.under(policy);
  const directives = directivesOf(request);
  const staysOffline = isRead && directives.has('only-if-cached');
  if (bypasses && staysOffline) return responseOf(notCached(), url, hops > 0);
  const follows = redirect === 'follow' && isRead && !bypasses && !directives.has('no-store');
  // Node's `fetch` says when it has followed a redirect. A wrapper that builds a new `Response` hides that.
  const sendsManual = follows && (base === undefined || transport.isCustom);

  let last: Response | undefined;
  let isElsewhere = false;
  let message = bypasses ? undefined : responses.hit(request);
  if (message === undefined) {
    const address = request.target === asked.target ? url : new URL(url.origin + request.target);
    const resource = base && address !== url ? new Request(address, base) : (base ?? address);
    const edits = request.policy ? { cookie: request.field('cookie') } : {};
    const ask = async (changes: FieldChanges, abort: AbortSignal | undefined): Promise<OriginResponse> => {
      const sent = {
        ...init,
        headers: changed(headers ?? new Headers(), { ...edits, ...changes }),
        signal: abort ?? null,
      };
      // A dispatcher or a subscriber may have come while the request waited for its turn, or may come as it is sent.
      const mightDiffer = mayDiffer();
      last = await transport.fetch(resource, sendsManual ? { ...sent, redirect: 'manual' } : sent);
      // The stored validators were for this URL, not for where it now leads.
      const misled = last.redirected && last.status === 304 && Object.values(changes).some(Boolean);
      if (misled) return ask({}, abort);
      // A redirect's `Location` is relative to the URL that the transport has asked for.
      isElsewhere = REDIRECTS.has(last.status) && last.url !== '' && last.url !== address.href.split('#')[0];
      const answer = decoded(last);
      return mightDiffer || mayDiffer() || isElsewhere ? { ...answer, refusal: 'transport' } : answer;
    };
    const origin: Origin = { send: ask, refresh: ask, signal };
    message = await (bypasses ? responses.bypass(request, origin, detail) : responses.respond(request, origin));
  }
  const {
    status,
    fields: { location },
  } = message;
  if (follows && REDIRECTS.has(status) && location !== undefined) {
    discard(message.body);
    const next = destinationOf(location, url, hops);
    const staysHome = next.origin === url.origin;
    // Only the transport can take a `Request` along, or keep what it adds itself from another origin.
    if (base || isElsewhere || (transport.isCustom && !staysHome)) {
      return staysOffline ? responseOf(notCached(), url, hops > 0) : transport.fetch(input, init);
    }
    const carried = changed(headers ?? new Headers(), staysHome ? {} : FOR_ONE_ORIGIN);
    return fetchOnce(client, next, { ...init, headers: carried }, hops + 1);
  }
  // `Response` cannot be built with such a status, and nothing has touched this one.
  if (last !== undefined && status > 599) return last;
  const followed = last?.redirected && last.status === status ? new URL(last.url) : undefined;
  return responseOf(message, followed ?? url, hops > 0 || followed !== undefined, signal);
}

/** Where a redirect leads. It fails as `fetch` does. */
function destinationOf(location: string, from: URL, hops: number): URL {
  // Fields arrive as Latin-1, and servers write UTF-8.
  const reference = Buffer.from(location, 'latin1').toString();
  const url = URL.canParse(reference, from.href) ? new URL(reference, from) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password && hops < MOST_REDIRECTS) return url;
  const reason = hops < MOST_REDIRECTS ? 'a redirect leads to no HTTP URL' : 'redirect count exceeded';
  throw new TypeError('fetch failed', { cause: new Error(reason) });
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
