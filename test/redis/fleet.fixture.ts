import type { TestContext } from 'vitest';
import { redisStore } from '../../src/adapters/redis/index.js';
import { createCache } from '../../src/index.js';
import type { Build } from '../released/build.fixture.js';
import { type RedisOptions, startRedis, until } from '../servers/redis.js';
import { startRelay } from '../servers/redis-relay.js';

export const DOC = { tenant: 'acme', id: 7 };

/** A database whose every row is at `version`. A load reads it first, and then waits for `gate`. */
export class Origin {
  version = 1;
  loads = 0;
  gate: Promise<unknown> | undefined;

  load = async ({ id }: { tenant: string; id: number }) => {
    const row = { id, version: this.version };
    this.loads++;
    await this.gate;
    return row;
  };

  /** Holds the loads that begin from now on, until the returned function is called. */
  hold(): () => void {
    let open = () => {};
    this.gate = new Promise<void>((resolve) => {
      open = resolve;
    });
    return () => {
      this.gate = undefined;
      open();
    };
  }
}

export interface NodeOptions {
  store?: object;
  cache?: object;
  definition?: object;
  /** Another version of safehit. */
  build?: Build;
}

/** One process of a service, in effect: a cache with connections of its own, and one definition. */
export function createNode(context: TestContext, origin: Origin, options: NodeOptions) {
  const { build = { createCache, redisStore } } = options;
  const errors: Error[] = [];
  // The long deadline is for a busy machine. Tests of a server that hangs set their own.
  const store = build.redisStore({ timeout: 1800, onError: (error) => errors.push(error), ...options.store } as never);
  const cache = build.createCache({ store, ...options.cache });
  context.onTestFinished(() => cache.close());
  const docs = cache.define({
    name: 'doc',
    scope: 'tenant',
    key: ['id'],
    ttl: '10m',
    load: origin.load,
    tags: ({ tenant }) => [`library:${tenant}`],
    ...options.definition,
  });
  const status = () => cache.stats().store as NonNullable<ReturnType<typeof cache.stats>['store']>;
  const state = (wanted: string) => until(`the store to be ${wanted}`, () => status().state === wanted);
  const version = async (args = DOC) => (await docs.get(args)).version;
  /** Reads until memory answers, which shows that the lease is held. */
  const warm = (args = DOC) => until('a memory hit', async () => (await docs.getDetailed(args)).layer === 'memory');
  /** Waits until memory no longer answers. */
  const lapse = () => until('the lease to lapse', () => docs.getIfFresh(DOC) === undefined);
  return { cache, store, docs, errors, status, state, version, warm, lapse };
}

export type Node = ReturnType<typeof createNode>;

/** Loads `docs` until Redis has them all, which on a busy machine may take more than one round. */
export async function fillRedis(context: TestContext, origin: Origin, store: object, docs: (typeof DOC)[]) {
  const { cache, docs: definition } = createNode(context, origin, { store, cache: { memory: false } });
  await until('Redis to have every entry', async () => {
    const answers = await Promise.all(docs.map((doc) => definition.getDetailed(doc)));
    return answers.every(({ layer }) => layer === 'redis');
  });
  await cache.close();
}

/** A server and an origin for one test, and a way to add nodes that have joined. */
export async function startFleet(context: TestContext, options?: RedisOptions) {
  const redis = await startRedis(options);
  context.onTestFinished(() => redis.stop());
  const origin = new Origin();

  async function join(options: NodeOptions = {}): Promise<Node> {
    const node = createNode(context, origin, { ...options, store: { url: redis.url, ...options.store } });
    if ((options.cache as { memory?: boolean })?.memory !== false) await node.state('connected');
    return node;
  }

  /** A node behind a network that can fail. */
  async function joinByRelay(options: NodeOptions = {}) {
    const relay = await startRelay(redis.port);
    context.onTestFinished(() => relay.stop());
    return { relay, ...(await join({ ...options, store: { url: relay.url, timeout: 500, ...options.store } })) };
  }

  const entryKeys = () => redis.command<string[]>('KEYS', 'safehit:default:{*}');
  return { redis, origin, join, joinByRelay, entryKeys };
}

export const logKey = (part: string) => `safehit:default:{log:default}:${part}`;
