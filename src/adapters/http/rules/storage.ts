import { isHarmless } from '../../../core/port.js';
import { formatDate, parseDate } from './dates.js';
import { type Directives, deltaMs, durationOf, parseDirectives, parseTargeted } from './directives.js';
import { digest, endToEnd, type Fields, type ResponseHead, tokensOf } from './fields.js';
import type { Profile } from './profile.js';
import { type CacheRequest, Trait } from './request.js';
import { byLanguageOf, type Selector, selectionOf, unknownOf } from './variants.js';

/** Change it with any change to `StoredResponse` or `Trait` that an old entry would not survive: Redis outlives a release. */
export const STORED_FORMAT = 1;
/** The edition of the rules on who may share a response. */
const RULES = 2;

/** A response that may be stored, with the terms of its reuse. Times are in milliseconds. */
export interface StoredHead extends Selector {
  /** The rules that it was stored under. Absent for the first edition. */
  readonly rules?: number;
  readonly status: number;
  readonly statusText: string;
  readonly fields: Fields;
  readonly removed?: readonly string[];
  /** The wall time at which its age was 0. */
  readonly bornAt: number;
  readonly lifetime: number;
  readonly staleWhileRevalidate: number;
  readonly staleIfError: number;
  /** A request may ask for it stale. */
  readonly mayBeStale: boolean;
  readonly immutable: boolean;
}

export interface StoredResponse extends StoredHead {
  readonly body: Uint8Array;
}

/** Why a response is not stored. It appears as `detail` in `Cache-Status`. */
export type Refusal =
  | 'status'
  | 'no-store'
  | 'private'
  | 'set-cookie'
  | 'token'
  | 'credentials'
  | 'needs-public'
  | 'vary-star'
  | 'event-stream'
  | 'no-freshness'
  | 'too-large'
  | 'too-slow'
  | 'transit-budget'
  | 'nonce'
  | 'context-lost'
  | 'tags'
  | 'unframed'
  | 'transport'
  | 'redirected'
  | 'encoding';

export interface Timing {
  readonly sentAt: number;
  readonly receivedAt: number;
}

const HEURISTIC_STATUSES = new Set([200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501]);
const UNDERSTOOD_STATUSES = new Set([...HEURISTIC_STATUSES, 302, 303, 307, 400, 403, 500, 502, 503, 504]);
/** These answer something in the request that is no part of its identity. */
const UNSTORED_STATUSES = new Set([206, 304, 401, 406, 407, 408, 411, 412, 413, 416, 417, 421, 428, 429, 431, 511]);
const FIELD_NAME = /^[\w!#$%&'+.^`|~-]+$/;
/** A field that does a cookie's job for an API's client. A token for paging does not. */
const TOKEN = /^(?!.*(?:next|pag|continu|sync))(?:.*-)?(?:authorization|token|jwt|session(?:-?id)?|[cx]srf(?:token)?)$/;
const HEURISTIC_SHARE = 0.1;
const LONGEST_HEURISTIC_MS = 86_400_000;

/** Decides whether the response to a GET may be stored, and on what terms (RFC 9111, 3 and 4.2). */
export function assess(request: CacheRequest, head: ResponseHead, profile: Profile, at: Timing): StoredHead | Refusal {
  const { status, fields } = head;
  if (status < 200 || status > 599 || UNSTORED_STATUSES.has(status)) return 'status';
  if (!profile.storesErrors && status >= 400 && status !== 404 && status !== 410) return 'status';
  const general = parseDirectives(fields['cache-control']);
  const targeted = profile.targeted ? parseTargeted(fields['cdn-cache-control']) : undefined;
  const directives = targeted ?? general;
  if (directives.has('must-understand') ? !UNDERSTOOD_STATUSES.has(status) : directives.has('no-store')) {
    return 'no-store';
  }
  if (profile.shared && (general.has('private') || directives.has('private'))) return 'private';
  if (head.cookies.length > 0) return 'set-cookie';
  if (profile.shared && holdsToken(fields)) return 'token';
  if (fields['content-type']?.toLowerCase().startsWith('text/event-stream')) return 'event-stream';
  const vary = [...new Set([...tokensOf(fields.vary), ...impliedVary(request, fields, profile)])].sort();
  // A name that no request can have would look like a match for all of them.
  if (!vary.every((name) => FIELD_NAME.test(name))) return 'vary-star';

  const date = parseDate(fields.date, at.receivedAt) ?? wholeSeconds(at.receivedAt);
  const explicit = explicitLifetime(directives, targeted ? undefined : fields.expires, date, profile);
  const marked = directives.has(profile.shared ? 'public' : 'private') || directives.has('public');
  const defaultTtl = HEURISTIC_STATUSES.has(status) ? request.policy?.defaultTtlMs : undefined;
  if ((explicit ?? defaultTtl) === undefined && !marked && !(profile.heuristics && HEURISTIC_STATUSES.has(status))) {
    return 'no-freshness';
  }
  const noCache = directives.has('no-cache');
  const lifetime = noCache ? 0 : (explicit ?? defaultTtl ?? (profile.heuristics ? heuristicLifetime(fields, date) : 0));
  const closedTo = profile.shared ? closure(directives, explicit !== undefined && lifetime > 0, profile) : 0;
  if (request.carries(closedTo, vary)) return 'credentials';

  const strict = noCache || directives.has('must-revalidate') || (profile.shared && directives.has('proxy-revalidate'));
  const staleWhileRevalidate = strict ? 0 : (durationOf(directives, 'stale-while-revalidate') ?? 0);
  const staleIfError = strict ? 0 : (durationOf(directives, 'stale-if-error') ?? 0);
  const age = initialAge(fields, date, at);
  if (age >= lifetime + Math.max(staleWhileRevalidate, staleIfError) && !hasValidator(fields)) return 'no-freshness';

  const kept = endToEnd(fields);
  kept.date ??= formatDate(date);
  const byLanguage = byLanguageOf(vary, request, fields);
  return {
    rules: RULES,
    status,
    statusText: head.statusText,
    fields: kept,
    ...(head.removed?.length && { removed: head.removed }),
    bornAt: at.receivedAt - age,
    lifetime,
    staleWhileRevalidate,
    staleIfError,
    mayBeStale: !strict && !(profile.shared && directives.has('s-maxage')),
    immutable: directives.has('immutable'),
    closedTo,
    vary,
    selection: vary.length === 0 ? '' : digest(selectionOf(vary, request)),
    ...(byLanguage !== undefined && { byLanguage }),
    policy: request.policy?.id ?? '',
    ...(profile.selectsByUnknown && lacksConsent({ closedTo }) && { unknown: unknownOf(vary, request) }),
  };
}

function holdsToken(fields: Fields): boolean {
  return Object.keys(fields).some((name) => TOKEN.test(name));
}

/** Whether a shared response says neither `public` nor `s-maxage`. */
export function lacksConsent({ closedTo }: Pick<Selector, 'closedTo'>): boolean {
  return (closedTo & Trait.authorization) !== 0;
}

export function hasValidator(fields: Fields): boolean {
  return fields.etag !== undefined || fields['last-modified'] !== undefined;
}

/** Whether release 0.1 stored it. */
export function isFirstEdition({ rules }: StoredHead): boolean {
  return rules === undefined;
}

/**
 * Whether an entry must be loaded again because today's rules might have refused it. The first edition let a cookie or
 * an unknown field fill an entry that was not marked for sharing, did not look for a token or a page's nonce, did not see
 * what middleware around the cache added late or took from a request, and took an incomplete `Vary` at its word.
 */
export function isDoubtful(head: StoredHead, profile: Profile, isSurrounded: boolean): boolean {
  if (!isFirstEdition(head)) return false;
  const { closedTo, fields, vary } = head;
  if (shownVary(fields, profile).some((name) => !vary.includes(name))) return true;
  if (profile.shared && (holdsToken(fields) || (!profile.selectsByUnknown && !vary.every(isHarmless)))) return true;
  return closedTo !== 0 || isSurrounded || (!profile.remote && /html/i.test(fields['content-type'] ?? ''));
}

/** What a response shows that it varies by. Middleware often lists a field only when it has acted on it. */
function shownVary(fields: Fields, profile: Profile): string[] {
  const shown = [];
  if (profile.encoded && 'content-encoding' in fields) shown.push('accept-encoding');
  if ((fields['access-control-allow-origin'] ?? '*') !== '*') shown.push('origin');
  return shown;
}

/** A response to a client that did not offer compression might have been compressed for another. */
function impliedVary(request: CacheRequest, fields: Fields, profile: Profile): string[] {
  const mightCompress = profile.encoded && !tokensOf(request.field('accept-encoding')).includes('gzip');
  return [...shownVary(fields, profile), ...(mightCompress ? ['accept-encoding'] : [])];
}

/** The request traits that a shared response is not for. Without a stated lifetime, a cookie is always one. */
function closure(directives: Directives, stated: boolean, profile: Profile): number {
  const guessed = !stated && !['no-cache', 'max-age', 's-maxage'].some((name) => directives.has(name));
  // RFC 9111, 3.5 also accepts `must-revalidate`, which is too common on personal responses to be taken for consent.
  if (directives.has('public') || directives.has('s-maxage')) return guessed ? Trait.cookie : 0;
  return profile.credentials;
}

function explicitLifetime(
  directives: Directives,
  expires: string | undefined,
  date: number,
  profile: Profile,
): number | undefined {
  const stated = (profile.shared ? durationOf(directives, 's-maxage') : undefined) ?? durationOf(directives, 'max-age');
  if (stated !== undefined || expires === undefined) return stated;
  return Math.max(0, (parseDate(expires, date) ?? date) - date);
}

function heuristicLifetime(fields: Fields, date: number): number {
  const unchangedFor = date - (parseDate(fields['last-modified'], date) ?? date);
  return Math.min(Math.max(0, wholeSeconds(unchangedFor * HEURISTIC_SHARE)), LONGEST_HEURISTIC_MS);
}

/** RFC 9111, 4.2.3. `Date` has whole seconds, so the time of receipt is cut to match. */
function initialAge(fields: Fields, date: number, at: Timing): number {
  const stated = deltaMs(tokensOf(fields.age)[0] ?? '');
  return Math.max(0, wholeSeconds(at.receivedAt) - date, stated + at.receivedAt - at.sentAt);
}

function wholeSeconds(time: number): number {
  return Math.floor(time / 1000) * 1000;
}
