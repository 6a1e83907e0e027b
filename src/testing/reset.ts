import type { Cache } from '../cache.js';
import { engineOf } from '../core/engine.js';
import { Counters } from '../core/observe/counters.js';

/**
 * Returns a cache to how it was just after its definitions were made: no entries, no figures, no backoff, and no load
 * from before that can still be stored. With a store, the definitions are invalidated there too.
 *
 * @example
 * afterEach(() => resetCache(cache));
 */
export async function resetCache(cache: Cache): Promise<void> {
  const engine = engineOf(cache);
  const cores = [...engine.definitions.values()];
  for (const fill of engine.refreshes) if (fill.waiters === 0) fill.abandon();
  const invalidated = engine.invalidate(cores.flatMap((core) => core.shelf.implied.toInvalidateAll(undefined)));
  engine.memory.clear();
  engine.invalidations = 0;
  for (const tenant of engine.memory.tenants.values()) Object.assign(tenant, { hits: 0, misses: 0, evictions: 0 });
  for (const core of cores) {
    Object.assign(core.counters, new Counters());
    core.backoff?.reset();
    core.refreshBackoff?.reset();
  }
  await invalidated;
}
