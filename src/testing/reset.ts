import type { Cache } from '../cache.js';
import { definitionsOf } from '../core/definitions.js';

/**
 * Returns a cache to how it was just after its definitions were made: no entries, no figures, no backoff, and no load
 * from before that can still be stored. With a store, the definitions are invalidated there too.
 *
 * @example
 * afterEach(() => resetCache(cache));
 */
export async function resetCache(cache: Cache): Promise<void> {
  await definitionsOf(cache).reset();
}
