import { isCredential, isHarmless } from '../../../core/port.js';
import type { ScopeId } from '../../../index.js';
import { without } from './fields.js';
import type { Policy } from './policy.js';

export type RequestFields = Readonly<Record<string, string | string[] | undefined>>;

/** Whose partition a request reads. Both are absent for the public one. */
export interface Audience {
  readonly tenant?: ScopeId;
  readonly principal?: ScopeId;
}

/** What about a request needs more than a look-up, as bits. Most requests have none. */
export const Trait = {
  authorization: 1,
  cookie: 2,
  directives: 4,
  conditional: 8,
  forwarded: 16,
  /** Only the origin can answer it. */
  bypass: 32,
  body: 64,
  /** It has a field that is not known to be harmless. */
  unknown: 128,
} as const;

/** The traits that may say who is asking. */
export const CREDENTIALS = Trait.authorization | Trait.cookie | Trait.unknown;

/** Fields by which frameworks let a proxy restate a request's URL or method. Origins rarely list them in `Vary`. */
export const FORWARDING = [
  'forwarded',
  'x-forwarded-host',
  'x-forwarded-path',
  'x-forwarded-port',
  'x-forwarded-prefix',
  'x-forwarded-proto',
  'x-forwarded-protocol',
  'x-forwarded-scheme',
  'x-forwarded-server',
  'x-forwarded-ssl',
  'x-forwarded-uri',
  'x-host',
  'x-original-host',
  'x-original-uri',
  'x-original-url',
  'x-rewrite-url',
  'x-url-scheme',
];
/** How particular CDNs and platforms state the scheme. The proxy passes them on. */
const SCHEMES = [
  'cf-visitor',
  'cloudfront-forwarded-proto',
  'fastly-ssl',
  'fly-forwarded-proto',
  'fly-forwarded-ssl',
  'x-scheme',
];
const METHOD_OVERRIDES = ['x-http-method', 'x-http-method-override', 'x-method-override'];

const TRAITS = new Map<string, number>(
  (
    [
      [Trait.cookie, ['cookie']],
      [Trait.directives, ['cache-control', 'pragma']],
      [Trait.conditional, ['if-none-match', 'if-modified-since', 'range']],
      [Trait.forwarded, [...FORWARDING, ...SCHEMES]],
      [Trait.bypass, ['if-match', 'if-unmodified-since', 'upgrade', ...METHOD_OVERRIDES]],
      [Trait.body, ['content-length', 'transfer-encoding']],
    ] as const
  ).flatMap(([trait, names]) => names.map((name) => [name, trait] as const)),
);

/** As `received`, for a request that may have credentials which no field shows. */
export const UNSEEN_CREDENTIALS: readonly string[] = ['authorization', ''];
/** As `received`, where no server shows what the client sent, so that earlier code may have changed any field. */
export const NOT_SHOWN: readonly string[] = [];
const MOST_NAMES = 1024;

function traitOf(name: string): number {
  return TRAITS.get(name) ?? learnTrait(name);
}

function learnTrait(name: string): number {
  const trait = isHarmless(name) ? 0 : isCredential(name) ? Trait.authorization : Trait.unknown;
  if (TRAITS.size < MOST_NAMES && name.length <= 64) TRAITS.set(name, trait);
  return trait;
}

/** The two parameters of `Forwarded` that name addresses, and so differ for every client. */
const ADDRESSES = /(?<=^|[;,] ?)(?:for|by)=(?:[\w.-]+|"[\w.:[\]-]+")(?=$|[;,])/gi;

/** A request, as the rules see it. */
export class CacheRequest {
  readonly traits: number;
  /** In lower case and without a default port, so that invalidation finds every spelling. */
  readonly host: string;
  /** Everything beside host, target and `Vary` that separates stored responses. Empty for a plain `http:` request. */
  readonly setting: string;

  constructor(
    readonly method: string,
    /** The scheme, followed by whatever else its adapter knows to keep responses apart. It is part of stored keys. */
    private readonly circumstances: string,
    readonly authority: string,
    readonly target: string,
    readonly fields: RequestFields,
    readonly audience: Audience,
    /** Names and values in turn, as they came from the client, where middleware may have edited `fields` since. */
    private readonly received?: readonly string[],
    readonly policy?: Policy,
  ) {
    let traits = 0;
    for (const name in fields) traits |= traitOf(name);
    // A body could shape the response, and is no part of identity.
    if (traits & Trait.body && (fields['content-length'] !== '0' || 'transfer-encoding' in fields)) {
      traits |= Trait.bypass;
    }
    this.traits = traits;
    this.host = normalHost(authority);
    if (traits & Trait.forwarded || authority !== this.host) {
      const restated = FORWARDING.map((name) => this.field(name)?.replace(name === 'forwarded' ? ADDRESSES : '', ''));
      const schemes = SCHEMES.filter((name) => name in fields).map((name) => [name, fields[name]]);
      this.setting = JSON.stringify([circumstances, authority, restated, ...schemes]);
    } else {
      this.setting = circumstances === 'http' ? '' : circumstances;
    }
  }

  field(name: string): string | undefined {
    const value = this.fields[name];
    if (typeof value === 'string') return value;
    return Array.isArray(value) ? value.join(', ') : undefined;
  }

  /**
   * Whether it came with one of these credentials. Authentication may remove one once it has checked it. A field in
   * `vary` keeps responses apart by itself, though RFC 9111 does not accept that of `Authorization`.
   */
  carries(credentials: number, vary: readonly string[]): boolean {
    if (this.audience.principal === undefined && vary.some((name) => this.hides(name))) return true;
    if (credentials === 0) return false;
    const { fields } = this;
    const counts = (name: string): boolean => {
      const trait = traitOf(name) & credentials;
      return trait !== 0 && (name === 'authorization' || fields[name] === undefined || !vary.includes(name));
    };
    return (
      ((this.traits & credentials) !== 0 && Object.keys(fields).some(counts)) || this.cameWith(counts) !== undefined
    );
  }

  /** Whether the origin may go by a value of this field that the cache does not see, which defeats `Vary`. */
  private hides(name: string): boolean {
    // It selects only a coding, and middleware removes it to get a body that every client can read.
    if (name === 'accept-encoding') return false;
    const isAbsent = this.fields[name] === undefined;
    const credential = traitOf(name) & CREDENTIALS;
    // Most requests have no `Origin`, and a custom field that is present is what `Vary` is for.
    if (this.received === NOT_SHOWN) return isAbsent ? name !== 'origin' : (credential & ~Trait.unknown) !== 0;
    // Middleware that rewrites any other field means the handler to go by the new value.
    if (!isAbsent && credential === 0) return false;
    const sent = this.cameWith((given) => given === name);
    return sent !== undefined && sent !== this.field(name);
  }

  /** The values of the matching lines as they were received, joined. Cookies that the policy ignores do not count. */
  private cameWith(matches: (name: string) => boolean): string | undefined {
    const { received = [], policy } = this;
    let joined: string | undefined;
    for (let i = 0; i < received.length; i += 2) {
      const name = received[i].toLowerCase();
      if (!matches(name)) continue;
      const value = name === 'cookie' && policy ? policy.cookie(received[i + 1]) : received[i + 1];
      if (value !== undefined)
        joined = joined === undefined ? value : `${joined}${name === 'cookie' ? ';' : ','} ${value}`;
    }
    return joined;
  }

  /** The names of its fields that are neither credentials nor known to be harmless. */
  unknownNames(): string[] {
    return Object.keys(this.fields).filter((name) => traitOf(name) === Trait.unknown);
  }

  /** The request that the cache and the origin both see. One that is never answered from the store stays as it is. */
  under(policy: Policy | undefined): CacheRequest {
    if (policy === undefined) return this;
    const { method, circumstances, authority, audience, received } = this;
    let { target, fields } = this;
    if (method === 'GET' || method === 'HEAD') {
      target = policy.target(target);
      if (policy.ignoresCookie && this.traits & Trait.cookie) {
        const cookie = policy.cookie(this.field('cookie'));
        fields = cookie === undefined ? without(fields, ['cookie']) : { ...fields, cookie };
      }
      if (!policy.allowsReload && this.traits & Trait.directives) fields = without(fields, ['cache-control', 'pragma']);
    }
    return new CacheRequest(method, circumstances, authority, target, fields, audience, received, policy);
  }

  /** A copy that handlers cannot change by editing the request's fields. */
  snapshot(): CacheRequest {
    const { method, circumstances, authority, target, fields, audience, received, policy } = this;
    return new CacheRequest(method, circumstances, authority, target, { ...fields }, audience, received, policy);
  }
}

// Nearly every request has the host of the one before, whose string has already been hashed for the look-up.
let lastAuthority = '';
let lastHost = '';

export function normalHost(authority: string): string {
  if (authority !== lastAuthority) {
    lastAuthority = authority;
    lastHost = authority.toLowerCase().replace(/:(?:80|443)$/, '');
  }
  return lastHost;
}

export function isSafe(method: string): boolean {
  return method === 'GET' || method === 'HEAD' || method === 'OPTIONS' || method === 'TRACE';
}
