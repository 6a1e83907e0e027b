// Response fields that follow from a definition.
import { type Args, canonical, DefinitionHandle, invalidOption } from '../../core/port.js';
import type { Decision, Definition, Revisions } from '../../index.js';
import { digest } from './rules/fields.js';
import { normalHost } from './rules/request.js';
import { encodeTag, isForCdn, tagOfPrefix, tagOfUrl } from './rules/tags.js';
import { listsEtag } from './rules/validation.js';

type Described<A> = Pick<Definition<A, unknown, never>, 'contract' | 'keyHash'>;

/** These say nothing against the value itself. */
const STILL_VALID = ['too-large', 'not-admitted', 'unsupported-value', 'too-many-tags'];

/**
 * `Cache-Control` for a response made of one answer. Only the read's decision tells what is left of the value's own
 * freshness, whether the read bypassed the cache, and what the value was built from. Without it nothing is shared.
 *
 * A definition that is scoped, or has `authorize`, gives `private, no-cache`: a browser cannot tell its users apart.
 * A value with `revisions`, its own or nested, gives `no-cache`, since no other cache can ask the authority.
 *
 * @example
 * const answer = await catalog.getDetailed({ id });
 * res.setHeader('cache-control', cacheControl(catalog, answer)); // public, max-age=540, stale-if-error=3600
 */
export function cacheControl<A>(definition: Described<A>, decision?: Partial<Decision>): string {
  const { contract, hasRevisions } = new DefinitionHandle(definition, 'cacheControl');
  const { schema, authorize, bypass, ttl } = contract;
  if (decision === undefined ? bypass !== undefined : decision.outcome === 'bypass') return 'private, no-store';
  if (decision === undefined || schema.scope !== 'public' || authorize !== undefined) return 'private, no-cache';
  if (decision.notStored && !STILL_VALID.includes(decision.notStored.reason)) return 'no-store';
  if (hasRevisions || decision.nestedRevisions || decision.disconnectedMs !== undefined) return 'public, no-cache';
  const { staleWhileRevalidate, staleIfError } = decision.windows ?? contract;
  const left = decision.freshForMs ?? ttl;
  const seconds = (ms: number): number => Math.max(0, Math.floor(ms / 1000));
  const windows = Object.entries({ 'stale-while-revalidate': staleWhileRevalidate, 'stale-if-error': staleIfError })
    .map(([name, ms]) => [name, seconds(ms + Math.min(0, left))] as const)
    .filter(([, length]) => length > 0);
  return ['public', `max-age=${seconds(left)}`, ...windows.map(([name, length]) => `${name}=${length}`)].join(', ');
}

/**
 * A weak `ETag` for one identity at one revision. It covers the tenant and principal, so one user's tag never
 * validates another's page, and the definition's version.
 *
 * @example
 * const etag = revisionEtag(documents, args, await authority.current(args.tenant, args.id));
 * if (isNotModified(req.headers['if-none-match'], etag)) return res.writeHead(304, { etag }).end();
 */
export function revisionEtag<A>(definition: Described<A>, args: NoInfer<A>, revision: Revisions): string {
  const { schema } = new DefinitionHandle(definition, 'revisionEtag').contract;
  let text: string | undefined;
  try {
    if (revision !== undefined) text = canonical(revision, Number.POSITIVE_INFINITY);
  } catch {
    // Reported below, without the value.
  }
  if (text === undefined) throw invalidOption('revisionEtag: the revision', 'plain data, such as a number or a string');
  return `W/"${digest(`${schema.identity(schema.identify(args as Args))}\n${text}`)}"`;
}

/**
 * Whether a request's `If-None-Match` names `etag`, so that a 304 can be sent before anything is loaded.
 *
 * @example
 * if (isNotModified(request.headers.get('if-none-match'), etag)) return new Response(null, { status: 304 });
 */
export function isNotModified(ifNoneMatch: string | null | undefined, etag: string): boolean {
  return typeof ifNoneMatch === 'string' && listsEtag(ifNoneMatch, etag);
}

/**
 * A `Cache-Tag` value with which invalidating this identity, its definition, its tenant or one of its declared `tags`
 * also drops the response, here and through `purgeOnInvalidate`. It spells out the resource's fields.
 *
 * @example
 * res.setHeader('cache-tag', cacheTags(catalog, { id }));
 */
export function cacheTags<A>(definition: Described<A>, args: NoInfer<A>): string {
  const handle = new DefinitionHandle(definition, 'cacheTags');
  return handle
    .tagsOf(handle.contract.schema.identify(args as Args))
    .filter(isForCdn)
    .map(encodeTag)
    .join(',');
}

/**
 * The tag of every stored response for a URL, whatever its scheme, scope or variant. With a `*` it covers every URL
 * that starts with what comes before it.
 *
 * @example
 * await cache.invalidate({ tags: [urlTag('https://shop.example/catalog?page=2'), urlTag('https://shop.example/blog/*')] });
 */
export function urlTag(url: string | URL): string {
  if (!/^https?:/i.test(String(url)) || !URL.canParse(String(url))) {
    throw invalidOption('urlTag: the URL', 'an absolute http or https URL');
  }
  const { host, href, protocol } = new URL(url);
  if (host.includes('*')) throw invalidOption('urlTag: the host', 'one name, without a *');
  const [target] = href.slice(href.indexOf('/', protocol.length + 2)).split('#', 1);
  const star = target.indexOf('*');
  return star < 0 ? tagOfUrl(normalHost(host), target) : tagOfPrefix(normalHost(host), target.slice(0, star));
}
