// A rolling deploy: the last release and today's code in one namespace.
import { createSentinel } from 'redis';
import { afterAll, beforeAll, describe, expect, type TestContext, test } from 'vitest';
import { createNode, DOC, logKey, type Node, Origin, startFleet } from '../redis/fleet.fixture.js';
import { until } from '../servers/redis.js';
import { startReplicated, startSentinel } from '../servers/redis-fleets.js';
import { buildRelease } from './build.fixture.js';

let release: Awaited<ReturnType<typeof buildRelease>>;

beforeAll(async () => {
  release = await buildRelease();
});
afterAll(() => release?.remove());

/** Each node invalidates in turn, while the others hold the value, and none may serve it afterwards. */
async function expectCoherent(origin: Origin, writers: Node[], bystanders: Node[] = []): Promise<void> {
  for (const writer of writers) {
    await Promise.all(writers.map((node) => node.warm()));
    origin.version++;
    await until('a confirmed invalidation', () => writer.docs.invalidate(DOC));
    for (const node of [...writers, ...bystanders]) expect(await node.version()).toBe(origin.version);
  }
}

function pair(context: TestContext, origin: Origin, store: object, cache = {}): [old: Node, next: Node] {
  return [createNode(context, origin, { store, cache, build: release }), createNode(context, origin, { store, cache })];
}

describe.concurrent('beside the last release', () => {
  test.for([{}, { secret: 'sixteen characters' }])(
    'values, loads and invalidations are shared: %j',
    async (keyed, context) => {
      const { redis, origin } = await startFleet(context);
      const nodes = pair(context, origin, { url: redis.url, ...keyed });
      await expectCoherent(origin, nodes);
      let id = 100;
      for (const [first, second] of [nodes, nodes.toReversed()]) {
        const doc = { tenant: 'acme', id: ++id };
        const loads = origin.loads;
        const finish = origin.hold();
        const loading = first.version(doc);
        await until('the load', () => origin.loads > loads);
        const waiting = second.version(doc);
        await until('the waiter', async () => {
          const [lease] = await redis.command<string[]>('KEYS', '*:fill');
          return (await redis.command<number>('HLEN', lease)) > 1;
        });
        finish();
        expect([await loading, await waiting, origin.loads]).toEqual([origin.version, origin.version, loads + 1]);
      }
      expect(nodes.map((node) => node.status().counters.epochs)).toEqual([1, 1]);
    },
  );

  test('either may begin the epoch', async (context) => {
    const { redis, origin } = await startFleet(context);
    const members = pair(context, origin, { url: redis.url });
    for (const first of pair(context, origin, { url: redis.url }, { memory: false })) {
      await Promise.all(members.map((node) => node.warm()));
      await redis.command('FLUSHALL');
      origin.version++;
      await first.docs.invalidate(DOC);
      for (const node of members) expect(await node.version()).toBe(origin.version);
    }
  });

  test('a generation that was shed counts as invalidated for it too', async (context) => {
    const { redis, origin } = await startFleet(context, { config: ['maxmemory 8mb'] });
    const [old, next] = pair(context, origin, { url: redis.url }, { memory: false });
    await until('a hit in Redis', async () => (await old.docs.getDetailed(DOC)).layer === 'redis');
    origin.version++;
    await next.docs.invalidate(DOC);
    await next.cache.invalidate({ tags: Array.from({ length: 20_000 }, (_, i) => `unrelated:${i}`) });
    expect(await redis.command('HGET', logKey('old-tags'), 'since')).not.toMatch(/^0 /);
    expect(await old.version()).toBe(2);
  });

  test('a promoted replica goes on alone, while the release is shut out of both servers', async (context) => {
    const [primary, replica] = await startReplicated(1);
    context.onTestFinished(async () => void (await Promise.all([primary.stop(), replica.stop()])));
    const origin = new Origin();
    const loyal = pair(context, origin, { url: primary.url, replicas: 1 });
    await expectCoherent(origin, loyal);
    await replica.command('REPLICAOF', 'NO', 'ONE');
    const store = { url: replica.url, replicas: 1 };
    const next = createNode(context, origin, { store });
    await next.warm();
    await expectCoherent(origin, [next], [...loyal, createNode(context, origin, { store, build: release })]);
  });

  test('the Sentinels stand in for a dead replica, and the release stays safe', async (context) => {
    const group = await startSentinel(1, 3);
    context.onTestFinished(() => group.stop());
    const origin = new Origin();
    const client = createSentinel({ name: group.name, sentinelRootNodes: [...group.sentinels] });
    const [old, next] = pair(context, origin, { client });
    await expectCoherent(origin, [old, next]);
    await old.warm();
    await group.servers[1].kill();
    await expectCoherent(origin, [next], [old]);
  });
});
