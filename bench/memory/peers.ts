// Each peer in its fastest configuration: nothing serialised, and one instance per definition, so no key prefix.
import { type Args, type Library, type Plan, type Reader, TTL_MS } from './library.js';

type Load = Plan['loaders'][number];
type KeyOf = (args: Args) => string;

/** Peers know neither revisions nor permissions, so their users put the one in the key and check the other. */
function perLoader(open: (load: Load, keyOf: KeyOf, max: number, plan: Plan) => Reader): (plan: Plan) => Reader[] {
  return (plan) => {
    const { loaders, capacity, wideKey, revisions, authorize, isolated } = plan;
    let keyOf: KeyOf = (args) => `${args.tenant}:${args.id}`;
    if (wideKey) keyOf = (args) => `${args.tenant}:${args.principal}:${args.id}:${args.locale}`;
    if (revisions) keyOf = (args) => `${args.tenant}:${args.id}:${revisions(args).document}`;
    return loaders.map((load) => {
      const reader = open(load, keyOf, Math.ceil(capacity / loaders.length), plan);
      if (isolated) return { get: (args) => reader.get(args).then(structuredClone) };
      if (!authorize) return reader;
      return { get: (args) => (authorize(args) ? reader.get(args) : Promise.reject(new Error('Forbidden'))) };
    });
  };
}

export const lruCache: Library = async () => {
  const { LRUCache } = await import('lru-cache');
  return perLoader((load, keyOf, max) => {
    const cache = new LRUCache<string, object, Args>({
      max,
      ttl: TTL_MS,
      fetchMethod: (_key, _stale, { context }) => load(context) as Promise<object>,
    });
    const get = (args: Args) => cache.fetch(keyOf(args), { context: args });
    return { get, getIfFresh: (args) => cache.get(keyOf(args)), getMany: (list) => Promise.all(list.map(get)) };
  });
};

export const asyncCacheDedupe: Library = async () => {
  const { createCache } = await import('async-cache-dedupe');
  return perLoader((load, serialize, size, { tags }) => {
    const storage = { type: 'memory', options: { size, invalidation: tags !== undefined } } as const;
    const cache = createCache({ ttl: TTL_MS / 1000, storage }).define('read', { serialize, references: tags }, load);
    return { get: (args) => cache.read(args), invalidateTag: (tag) => cache.invalidate('read', [tag]) };
  });
};

async function importKeyv() {
  const [{ Keyv }, { LRUCache }] = await Promise.all([import('keyv'), import('lru-cache')]);
  return (max: number) => {
    const keyv = new Keyv({ store: new LRUCache({ max }), useKeyPrefix: false });
    keyv.serialize = undefined;
    keyv.deserialize = undefined;
    return keyv;
  };
}

export const cacheable: Library = async () => {
  const [{ Cacheable }, openKeyv] = await Promise.all([import('cacheable'), importKeyv()]);
  return perLoader((load, keyOf, max, { tags }) => {
    // Its tags are entries of the same store, and need room there.
    const cache = new Cacheable({ primary: openKeyv(tags ? 4 * max : max), ttl: TTL_MS, tags: tags !== undefined });
    return {
      get: (args) => cache.getOrSet(keyOf(args), () => load(args), tags && { tags: tags(args) }),
      invalidateTag: (tag) => cache.tags.invalidateTag(tag),
    };
  });
};

export const cacheManager: Library = async () => {
  const [{ createCache }, openKeyv] = await Promise.all([import('cache-manager'), importKeyv()]);
  return perLoader((load, keyOf, max) => {
    const cache = createCache({ stores: [openKeyv(max)], ttl: TTL_MS });
    return { get: (args) => cache.wrap(keyOf(args), () => load(args)) };
  });
};

export const bentoCache: Library = async () => {
  const [{ BentoCache, bentostore }, { memoryDriver }] = await Promise.all([
    import('bentocache'),
    import('bentocache/drivers/memory'),
  ]);
  return perLoader((load, keyOf, max, { tags }) => {
    const driver = memoryDriver({ maxItems: tags ? 4 * max : max, serialize: false });
    const cache = new BentoCache({
      default: 'memory',
      ttl: TTL_MS,
      stores: { memory: bentostore().useL1Layer(driver) },
    });
    const store = cache.use();
    return {
      get: (args) => store.getOrSet({ key: keyOf(args), factory: load.bind(undefined, args), tags: tags?.(args) }),
      invalidateTag: (tag) => store.deleteByTag({ tags: [tag] }),
    };
  });
};

/** The benchmark's own cost, which every other figure includes: choosing a key, building arguments, one `await`. */
export const noCache: Library = async () => {
  const answer = Promise.resolve(1);
  return ({ loaders }) => loaders.map(() => ({ get: () => answer }));
};
