import {
  type CoherenceOptions,
  CoherentTier,
  checkOptionNames,
  invalidOption,
  parseStoreOptions,
  type RelocatingHost,
  type SharedTier,
  type TierHost,
  viewOf,
  withLayout,
} from '../../../core/port.js';
import type { Duration, SafehitError, Store } from '../../../index.js';
import { PostgresLog } from './postgres-log.js';
import { splitBackend } from './split-backend.js';

export interface PostgresStoreOptions {
  /** The primary, as `postgres://user:password@host:5432/database`. The store opens two connections of its own. */
  url: string;
  /** A `redisStore` in which processes share values and loads. Without it, each process loads for itself. */
  values?: Store | undefined;
  /** Keys every hash and integrity check. At least 16 characters, and the same in every process. Default: that of `values`. */
  secret?: string;
  /** The deadline of each operation, on either server. Default: that of `values`, or `'500ms'`. */
  timeout?: Duration;
  /** Called once per outage of either server, after a second of failures. Default: a process warning. */
  onError?: (error: SafehitError<'SAFEHIT_STORE_UNAVAILABLE'>) => void;
}

const OPTIONS = ['url', 'values', 'secret', 'timeout', 'onError'];
const LOG_OUTAGE = 'its log in PostgreSQL, so reads go to the origin and invalidations fail';
const VALUES_OUTAGE = 'the server of its values, so each process loads for itself. Memory and invalidations still work';

/**
 * Keeps the invalidation log in PostgreSQL 14 or later. Once `await invalidate(...)` resolves, no process serves the old
 * value. It needs the package `pg`, and creates the schema `safehit_log` if that is missing.
 *
 * @example
 * createCache({ store: postgresStore({ url }) });
 * createCache({ store: postgresStore({ url, values: redisStore({ url: redisUrl }) }) });
 */
export function postgresStore(options: PostgresStoreOptions): Store {
  checkOptionNames(options, OPTIONS, 'postgresStore');
  const url = checkUrl(options.url);
  const { values } = options;
  if (values !== undefined && typeof values?.connect !== 'function') throw invalidValues();
  const { secret, timeoutMs, reporter } = parseStoreOptions(options, 'postgresStore');
  const own = { secret, timeoutMs, onOutage: reporter(LOG_OUTAGE), onEntryOutage: reporter(VALUES_OUTAGE) };

  return {
    connect(host) {
      if ('relocateLog' in host) throw invalidValues();
      const tier =
        values === undefined
          ? new CoherentTier(host, (session) => new PostgresLog(url, session, { isMoving: host.isMoving }), own)
          : connectThrough(values, host, url, own);
      return withLayout(tier, {
        follows: 'PostgreSQL',
        confirmsIn: ['PostgreSQL'],
        sharesValues: values !== undefined,
      });
    },
  };
}

/** `values` builds the tier, so its own methods, such as `reconcile`, work on the right log. */
function connectThrough(values: Store, host: TierHost, url: string, own: CoherenceOptions): SharedTier {
  let isRelocated = false;
  const relocating: RelocatingHost = {
    ...viewOf(host),
    relocateLog({ open, options }) {
      const { secret = options.secret, timeoutMs = options.timeoutMs } = own;
      if (secret !== (options.secret ?? secret))
        throw invalidOption('postgresStore: secret', 'the same as that of values');
      isRelocated = true;
      return {
        open: (session) => splitBackend(url, session, open, { isMoving: host.isMoving }),
        options: { ...options, ...own, secret, timeoutMs },
      };
    },
  };
  const tier = values.connect(relocating);
  if (isRelocated) return tier;
  void tier.close();
  throw invalidValues();
}

function invalidValues(): SafehitError {
  return invalidOption('postgresStore: values', 'the result of redisStore, or left out');
}

function checkUrl(url: unknown): string {
  // An `@` after the host: part of a password would be taken for the host or the database, and printed as that.
  if (typeof url === 'string' && /^postgres(ql)?:\/\/(?![^/?#]*[/?#][^=]*@)/.test(url)) return url;
  const expected = 'like postgres://user:password@host:5432/database, with the password URL-encoded';
  throw invalidOption(
    'postgresStore: url',
    url === undefined ? `${expected} (is the environment variable set?)` : expected,
  );
}
