// Each library as a read-through cache with memory in front of Redis.
import { setTimeout as sleep } from 'node:timers/promises';

export interface Args {
  tenant: string;
  id: number;
}

export interface Plan {
  /** Keeps contenders apart on the one server. */
  readonly namespace: string;
  /** Entries in memory. */
  readonly capacity: number;
  readonly load: (args: Args) => Promise<object>;
  readonly tags?: ((args: Args) => string[]) | undefined;
}

export type Tiers = (plan: Plan) => Promise<(args: Args) => Promise<unknown>>;

const TTL_MS = 600_000;
const keyOf = ({ tenant, id }: Args) => `${tenant}:${id}`;

export const redisUrl = () => process.env.BENCH_REDIS_URL as string;

/** About 1 KB of JSON, shaped like a row with a few parts. */
export function row({ tenant, id }: Args): object {
  return {
    id,
    tenant,
    title: `Quarterly report number ${id}`,
    published: true,
    author: { id: id % 97, name: 'The finance team', roles: ['editor', 'owner'] },
    sections: [1, 2, 3].map((number) => ({
      number,
      text: `Section ${number} of ${id}. `.padEnd(255, 'Plain words. '),
    })),
  };
}

export async function openSafehit({ namespace, capacity, load, tags }: Plan, store: object | false = {}) {
  const [{ createCache }, { redisStore }] = await Promise.all([import('safehit'), import('safehit/redis')]);
  const cache = createCache({
    namespace,
    ...(capacity === 0 ? { memory: false } : { maxEntries: capacity }),
    ...(store && { store: redisStore({ url: redisUrl(), ...store }) }),
  });
  // On a busy machine the first connection can outlast its deadline, and reads would go to the origin meanwhile.
  while (store && capacity > 0 && cache.stats().store?.state !== 'connected') await sleep(10);
  return { cache, rows: cache.define({ name: 'row', scope: 'tenant', key: ['id'], ttl: TTL_MS, load, tags }) };
}

export function safehit(store?: object | false, overrides?: Partial<Plan>): Tiers {
  return async (plan) => {
    const { rows } = await openSafehit({ ...plan, ...overrides }, store);
    return (args) => rows.get(args);
  };
}

export async function rawClient() {
  const { createClient } = await import('redis');
  return createClient({ url: redisUrl(), RESP: 2, commandOptions: { timeout: undefined } }).connect();
}

/** No cache library and no memory: the floor. */
export const raw: Tiers = async ({ namespace, load }) => {
  const client = await rawClient();
  return async (args) => {
    const key = `${namespace}:${keyOf(args)}`;
    const text = await client.get(key);
    return text === null ? client.set(key, JSON.stringify(await load(args))) : JSON.parse(text);
  };
};

export const bentoCache: Tiers = async ({ namespace, capacity, load, tags }) => {
  const [{ BentoCache, bentostore }, { memoryDriver }, { redisDriver, redisBusDriver }] = await Promise.all([
    import('bentocache'),
    import('bentocache/drivers/memory'),
    import('bentocache/drivers/redis'),
  ]);
  const connection = { host: '127.0.0.1', port: Number(new URL(redisUrl()).port) };
  const store = bentostore()
    // With a second tier, `serialize: false` makes it throw.
    .useL1Layer(memoryDriver({ maxItems: capacity }))
    .useL2Layer(redisDriver({ connection: { ...connection, enableAutoPipelining: true } }))
    .useBus(redisBusDriver({ connection }));
  const name = namespace;
  const cache = new BentoCache({ default: name, prefix: name, ttl: TTL_MS, stores: { [name]: store } }).use();
  return (args) => cache.getOrSet({ key: keyOf(args), factory: () => load(args), tags: tags?.(args) });
};

async function keyvTiers({ namespace, capacity }: Plan) {
  const [{ Keyv }, { LRUCache }, { createKeyv }] = await Promise.all([
    import('keyv'),
    import('lru-cache'),
    import('@keyv/redis'),
  ]);
  const primary = new Keyv({ store: new LRUCache({ max: capacity }), useKeyPrefix: false });
  primary.serialize = undefined;
  primary.deserialize = undefined;
  return { primary, secondary: createKeyv(redisUrl(), { namespace }) };
}

export const cacheable: Tiers = async (plan) => {
  const { Cacheable } = await import('cacheable');
  const { namespace, load, tags } = plan;
  const cache = new Cacheable({ ...(await keyvTiers(plan)), namespace, ttl: TTL_MS, tags: tags !== undefined });
  return (args) => cache.getOrSet(keyOf(args), () => load(args), tags && { tags: tags(args) });
};

export const cacheManager: Tiers = async (plan) => {
  const { createCache } = await import('cache-manager');
  const { primary, secondary } = await keyvTiers(plan);
  const cache = createCache({ stores: [primary, secondary], ttl: TTL_MS });
  return (args) => cache.wrap(keyOf(args), () => plan.load(args));
};
