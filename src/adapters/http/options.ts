import {
  type CacheHandle,
  cacheHandle,
  checkChoice,
  checkOptionNames,
  checkType,
  invalidOption,
  parseBytes,
} from '../../core/port.js';
import type { ByteSize, Cache, Scope, ScopeId } from '../../index.js';
import { ResponseCache } from './response-cache.js';
import type { Role } from './rules/profile.js';
import type { Audience } from './rules/request.js';

/** What every way in takes. */
export interface HttpCacheOptions {
  /**
   * Names the definition behind it, in `stats()` and in Redis. The default numbers them in order of creation, such as
   * `http.middleware.1`; give a name where processes that run different code share a namespace.
   */
  name?: string;
  /** A larger body streams through and is not stored. Default `'8MB'`. */
  maxBodyBytes?: ByteSize;
}

type IdOf<R extends unknown[]> = (...request: R) => ScopeId | null | undefined;

/** `R` is what the framework hands a middleware, as a list of arguments. A request without a tenant or principal is not cached. */
export type MiddlewareOptions<R extends unknown[]> = HttpCacheOptions &
  (
    | { scope?: 'public'; tenant?: never; principal?: never }
    | { scope: 'tenant'; tenant: IdOf<R>; principal?: never }
    | { scope: 'principal'; tenant: IdOf<R>; principal: IdOf<R> }
  );

export const PUBLIC: Audience = {};
const FILL_TIMEOUT_MS = 30_000;
const created = new WeakMap<CacheHandle, Partial<Record<Role, number>>>();

export function defaultName(cache: Cache, role: Role): string {
  const handle = cacheHandle(cache);
  const counts = created.get(handle) ?? {};
  counts[role] = (counts[role] ?? 0) + 1;
  created.set(handle, counts);
  return `http.${role}.${counts[role]}`;
}

export function openResponses(
  cache: Cache,
  role: Role,
  scope: Scope,
  options: HttpCacheOptions,
  where: string,
): ResponseCache {
  return new ResponseCache(cache, {
    name: checkType(options.name, 'string', `${where}: name`) ?? defaultName(cache, role),
    role,
    scope,
    maxBodyBytes: parseBytes(options.maxBodyBytes ?? '8MB', `${where}: maxBodyBytes`),
    fillTimeoutMs: FILL_TIMEOUT_MS,
  });
}

/** Refuses an object or a promise, whose text would be the same for everyone. */
export function checkId(id: unknown, option: string): ScopeId | undefined {
  if (id === undefined || id === null || id === '') return undefined;
  if (typeof id === 'string' || typeof id === 'bigint' || (typeof id === 'number' && Number.isFinite(id))) return id;
  throw invalidOption(option, 'a string, a finite number or a bigint');
}

export interface Route<R extends unknown[]> {
  readonly responses: ResponseCache;
  /** `undefined` for a request that lacks what the scope needs. */
  audienceOf(...request: R): Audience | undefined;
}

export function openRoute<R extends unknown[]>(cache: Cache, options: MiddlewareOptions<R>, where: string): Route<R> {
  checkOptionNames(options, ['name', 'maxBodyBytes', 'scope', 'tenant', 'principal'], where);
  const scope = checkChoice<Scope>(options.scope ?? 'public', ['public', 'tenant', 'principal'], `${where}: scope`);
  for (const [field, needed] of [
    ['tenant', scope !== 'public'],
    ['principal', scope === 'principal'],
  ] as const) {
    if (needed ? typeof options[field] === 'function' : options[field] === undefined) continue;
    throw invalidOption(`${where}: with scope '${scope}', ${field}`, needed ? 'a function of the request' : 'left out');
  }
  const responses = openResponses(cache, 'middleware', scope, options, where);
  const { tenant: tenantOf, principal: principalOf } = options;
  if (tenantOf === undefined) return { responses, audienceOf: () => PUBLIC };
  const [tenantResult, principalResult] = ['tenant', 'principal'].map((field) => `${where}: what ${field} returns`);
  return {
    responses,
    audienceOf(...request) {
      const tenant = checkId(tenantOf(...request), tenantResult);
      if (tenant === undefined) return undefined;
      if (principalOf === undefined) return { tenant };
      const principal = checkId(principalOf(...request), principalResult);
      return principal === undefined ? undefined : { tenant, principal };
    },
  };
}
