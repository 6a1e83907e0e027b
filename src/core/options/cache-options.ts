import type { Clock } from '../clock.js';
import type { ByteSize } from '../model/units.js';
import type { PolicyName } from '../policy/policies.js';
import type { PolicyFactory } from '../policy/policy.js';
import type { Store } from '../tier.js';
import type { ValueClass } from '../values/values.js';

/** The most that one tenant may hold or do in this process, over all definitions. */
export interface TenantQuota {
  maxBytes?: ByteSize;
  maxEntries?: number;
  /** Loads at a time. Further ones queue. */
  maxLoads?: number;
}

export interface CacheOptions {
  /** Estimated heap, bookkeeping included. The default is `'64MB'`, unless `maxEntries` is given. */
  maxBytes?: ByteSize;
  maxEntries?: number;
  /** `false` keeps nothing in the process, for serverless use. It needs a `store`. */
  memory?: boolean;
  /** A tier shared between processes, such as `redisStore({ url })`. */
  store?: Store;
  /** Caches on one store share entries and invalidations only within a namespace. Default `'default'`. */
  namespace?: string;
  /** Mixed into every hash. All processes of a namespace must agree on it. */
  salt?: string;
  /** Admission and eviction. */
  policy?: PolicyName | PolicyFactory;
  /** Classes that values may hold, such as an ORM's `Decimal`. */
  classes?: readonly ValueClass[];
  /** One quota for every tenant, or a function from a tenant, as text, to its quota. */
  tenantQuota?: TenantQuota | ((tenant: string) => TenantQuota | undefined);
  /** Background refreshes at a time. Beyond it, a stale value is served without starting one. Default 64. */
  maxRefreshes?: number;
  /** Receives background work, so that a serverless platform keeps the invocation alive for it. */
  waitUntil?: (work: Promise<unknown>) => void;
  /** Time, timers and randomness. Tests pass a `VirtualClock` from `safehit/testing`. */
  clock?: Clock;
}
