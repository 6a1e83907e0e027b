// Each library behind one interface, set up as its documentation says for several instances on one Redis.
import { deserialize, serialize } from 'node:v8';
import { Redis } from 'ioredis';
import { RedisBus } from './redis-bus.js';

export const TAG = 'catalogue';
export const STALE_AFTER_MS = 1000;
const TTL_MS = 600_000;
const TIMEOUT_MS = 500;

/** A weakness of the defaults that some libraries have an option against. */
export type Weakness = 'hang' | 'refusal' | 'types';

export interface Setup {
  readonly port: number;
  readonly load: (key: string) => Promise<unknown>;
  /** Values carry `TAG`. */
  readonly tagged?: boolean;
  /** Values turn stale after `STALE_AFTER_MS`, and may then be served while they are refreshed. */
  readonly stale?: boolean;
  readonly remedy?: Weakness;
}

export interface Instance {
  get(key: string): Promise<unknown>;
  delete(key: string): Promise<unknown>;
  invalidateTag?(): Promise<unknown>;
  close(): Promise<unknown>;
}

export interface Library {
  open(setup: Setup): Promise<Instance>;
  /** Matches the Redis keys that hold the state of `TAG`. Absent without tags. */
  readonly tagKeys?: string;
  readonly hasStaleMode: boolean;
  /** Its memory never hears of another instance's delete. */
  readonly lacksBus?: true;
  /** The name of the option that `Setup.remedy` turns on. */
  readonly remedies: Partial<Record<Weakness, string>>;
}

const host = '127.0.0.1';
const urlOf = (port: number) => `redis://${host}:${port}`;
const typedText = {
  serialize: (value: unknown) => serialize(value).toString('base64'),
  deserialize: (text: string) => deserialize(Buffer.from(text, 'base64')),
};

const safehit: Library = {
  tagKeys: 'safehit:*:tags',
  hasStaleMode: true,
  remedies: {},
  async open({ port, load, tagged, stale }) {
    const [{ createCache }, { redisStore }] = await Promise.all([import('safehit'), import('safehit/redis')]);
    const cache = createCache({ store: redisStore({ url: urlOf(port), onError: () => {} }) });
    const rows = cache.define({
      name: 'row',
      scope: 'public',
      key: ['key'],
      ttl: TTL_MS,
      load: ({ key }: { key: string }) => load(key),
      ...(tagged && { tags: () => [TAG] }),
      ...(stale && { ttl: STALE_AFTER_MS, staleWhileRevalidate: TTL_MS, staleIfError: TTL_MS }),
    });
    return {
      get: (key) => rows.get({ key }),
      delete: (key) => rows.invalidate({ key }),
      invalidateTag: () => cache.invalidate({ tags: [TAG] }),
      close: () => cache.close(),
    };
  },
};

const bentoCache: Library = {
  tagKeys: `*___bc:t:${TAG}`,
  hasStaleMode: true,
  remedies: { hang: 'commandTimeout', refusal: 'suppressL2Errors: false', types: 'serializer' },
  async open({ port, load, tagged, stale, remedy }) {
    const [{ BentoCache, bentostore }, { memoryDriver }, { redisDriver, redisBusDriver }] = await Promise.all([
      import('bentocache'),
      import('bentocache/drivers/memory'),
      import('bentocache/drivers/redis'),
    ]);
    // The ready check races with the bus's SUBSCRIBE.
    const connection = {
      host,
      port,
      enableReadyCheck: false,
      ...(remedy === 'hang' && { commandTimeout: TIMEOUT_MS }),
    };
    const store = bentostore()
      .useL1Layer(memoryDriver({ maxItems: 10_000 }))
      .useL2Layer(redisDriver({ connection }))
      .useBus(redisBusDriver({ connection }));
    const cache = new BentoCache({
      default: 'rows',
      stores: { rows: store },
      ttl: TTL_MS,
      ...(stale && { ttl: STALE_AFTER_MS, grace: TTL_MS }),
      ...(remedy === 'hang' && { l2CircuitBreakerDuration: '10s' }),
      ...(remedy === 'refusal' && { suppressL2Errors: false }),
      ...(remedy === 'types' && { serializer: typedText }),
    });
    return {
      get: (key) => cache.getOrSet({ key, factory: () => load(key), ...(tagged && { tags: [TAG] }) }),
      delete: (key) => cache.delete({ key }),
      invalidateTag: () => cache.deleteByTag({ tags: [TAG] }),
      close: () => cache.disconnectAll(),
    };
  },
};

async function keyvTiers({ port, remedy }: Setup) {
  const [{ Keyv }, { LRUCache }, { createKeyv }] = await Promise.all([
    import('keyv'),
    import('lru-cache'),
    import('@keyv/redis'),
  ]);
  const primary = new Keyv({ store: new LRUCache({ max: 10_000 }) });
  const secondary = createKeyv(urlOf(port), { throwOnErrors: remedy === 'refusal' });
  if (remedy === 'types') for (const tier of [primary, secondary]) Object.assign(tier, typedText);
  return { primary, secondary };
}

const KEYV_REMEDIES = { hang: 'nonBlocking', refusal: 'throwOnErrors', types: 'serialize' };

const cacheManager: Library = {
  lacksBus: true,
  hasStaleMode: true,
  remedies: KEYV_REMEDIES,
  async open(setup) {
    const { createCache } = await import('cache-manager');
    const { primary, secondary } = await keyvTiers(setup);
    const cache = createCache({
      stores: [primary, secondary],
      ttl: TTL_MS,
      nonBlocking: setup.remedy === 'hang',
      ...(setup.stale && { refreshThreshold: TTL_MS - STALE_AFTER_MS }),
    });
    return {
      get: (key) => cache.wrap(key, () => setup.load(key)),
      delete: (key) => cache.del(key),
      close: () => cache.disconnect(),
    };
  },
};

const cacheable: Library = {
  tagKeys: `*:tag:${TAG}`,
  hasStaleMode: false,
  remedies: KEYV_REMEDIES,
  async open(setup) {
    const { Cacheable } = await import('cacheable');
    const { port, load, tagged = false, remedy } = setup;
    const bus = new RedisBus({ host, port, ...(remedy === 'hang' && { commandTimeout: TIMEOUT_MS }) });
    const options = { ttl: TTL_MS, tags: tagged, nonBlocking: remedy === 'hang', sync: { qified: bus } };
    const cache = new Cacheable({ ...(await keyvTiers(setup)), ...options });
    return {
      get: (key) => cache.getOrSet(key, () => load(key), tagged ? { tags: [TAG] } : {}),
      delete: (key) => cache.delete(key),
      invalidateTag: () => cache.tags.invalidateTag(TAG),
      close: () => Promise.all([cache.disconnect(), bus.disconnect()]),
    };
  },
};

/** It has one storage per function, so it runs on Redis alone. */
const asyncCacheDedupe: Library = {
  tagKeys: `r:${TAG}`,
  hasStaleMode: true,
  remedies: { hang: 'commandTimeout', types: 'transformer' },
  async open({ port, load, tagged, stale, remedy }) {
    const { createCache } = await import('async-cache-dedupe');
    const client = new Redis({ host, port, ...(remedy === 'hang' && { commandTimeout: TIMEOUT_MS }) });
    const seconds = TTL_MS / 1000;
    const cache = createCache({
      storage: { type: 'redis', options: { client, invalidation: { referencesTTL: 2 * seconds } } },
      ttl: seconds,
      ...(stale && { ttl: STALE_AFTER_MS / 1000, stale: seconds }),
      ...(remedy === 'types' && { transformer: typedText }),
    }).define('row', tagged ? { references: () => [TAG] } : {}, (key: string) => load(key));
    return {
      get: (key) => cache.row(key),
      delete: (key) => cache.clear('row', key),
      invalidateTag: () => cache.invalidateAll([TAG]),
      close: async () => client.disconnect(),
    };
  },
};

export const libraries: Record<string, Library> = {
  safehit,
  BentoCache: bentoCache,
  'cache-manager': cacheManager,
  cacheable,
  'async-cache-dedupe': asyncCacheDedupe,
};
