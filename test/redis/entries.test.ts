import { describe, expect, test } from 'vitest';
import { until } from '../servers/redis.js';
import { createNode, DOC, startFleet } from './fleet.fixture.js';

const SECRET = 'sixteen characters or more';

describe.concurrent('an entry in Redis', () => {
  test('keeps its age when it is copied into memory', async (context) => {
    const { join } = await startFleet(context);
    const options = { definition: { ttl: '4s' } };
    const [a, b] = await Promise.all([join(options), join(options)]);
    await a.warm();
    await until('two seconds to be left', async () => ((await a.docs.explain(DOC)).freshForMs ?? 0) <= 2000);
    const copied = await b.docs.getDetailed(DOC);
    expect(copied.layer).toBe('redis');
    expect(copied.freshForMs).toBeLessThanOrEqual(2000);
    expect(copied.ageMs).toBeGreaterThanOrEqual(2000);
    await until('the original to expire', () => a.docs.getIfFresh(DOC) === undefined);
    expect(b.docs.getIfFresh(DOC)).toBeUndefined();
  });

  test('has the types that the loader gave it, and is read-only', async (context) => {
    const { join } = await startFleet(context);
    const row = { at: new Date(5), bytes: Buffer.from([0, 255]), big: 2n ** 70n, set: new Set(['\ud800']), list: [1] };
    const values = [row, null, undefined, 0, '', { list: ['日本語\n'] }];
    const options = { definition: { load: ({ id }) => values[id] } };
    const [a, b] = await Promise.all([join(options), join(options)]);
    for (const [id, value] of values.entries()) {
      await a.docs.get({ tenant: 'acme', id });
      const answer = await b.docs.getDetailed({ tenant: 'acme', id });
      expect([answer.layer, answer.value]).toStrictEqual(['redis', value]);
    }
    const { list } = await b.docs.get({ tenant: 'acme', id: 5 });
    expect(() => list.push('x')).toThrow(TypeError);
  });

  test('that is damaged, cut, swapped, newer or of another type is a miss, and is replaced', async (context) => {
    const { redis, origin, join, entryKeys } = await startFleet(context);
    const node = await join({ cache: { memory: false } });
    await node.docs.get({ tenant: 'other', id: 8 });
    const [otherKey] = await entryKeys();
    await node.docs.get(DOC);
    const key = (await entryKeys()).find((name) => name !== otherKey) as string;
    const text = await redis.command<string>('GET', key);
    const damages = [
      text.replace('"id":7', '"id":9'),
      text.slice(0, -1),
      text.slice(0, 10),
      await redis.command<string>('GET', otherKey),
      `2${text.slice(1)}`,
      'ÿ'.repeat(40),
    ];
    for (const [i, damaged] of damages.entries()) {
      await redis.command('SET', key, damaged);
      expect(await node.docs.getDetailed(DOC)).toMatchObject({ reason: 'corrupt', value: { id: 7 } });
      expect(node.status().counters.corrupt).toBe(i + 1);
      expect(await node.docs.getDetailed(DOC)).toMatchObject({ layer: 'redis' });
    }
    await redis.command('DEL', key);
    await redis.command('RPUSH', key, 'a list');
    expect([await node.version(), await node.version(), origin.loads]).toEqual([1, 1, damages.length + 3]);
  });

  test('shows no key field or tag, not even those of a nested read', async (context) => {
    const { redis, join } = await startFleet(context);
    let revision = 1;
    const define = ({ cache }) => {
      const common = { scope: 'principal', key: ['id'], ttl: '1m', tags: () => ['private-tag'] };
      const inner = cache.define({ ...common, name: 'inner', load: () => revision, revisions: () => revision });
      return cache.define({ ...common, name: 'outer', load: (args, ctx) => ctx.get(inner, args) });
    };
    const [a, b] = await Promise.all([join(), join()]);
    const [outerA, outerB] = [define(a), define(b)];
    const args = { tenant: 'private-tenant', principal: 'private-user', id: 'private-id' };
    await Promise.all([{ tags: ['private-tag'] }, { tenant: args.tenant }].map((target) => a.cache.invalidate(target)));
    await outerA.get(args);
    await redis.command('CONFIG', 'SET', 'rdbcompression', 'no');
    const keys = await redis.command<string[]>('KEYS', '*');
    const dumps = await Promise.all(keys.map((key) => redis.command('DUMP', key)));
    expect(keys).toHaveLength(6);
    expect(`${keys}${dumps}`).not.toContain('private');
    expect(await outerB.getDetailed(args)).toMatchObject({ layer: 'redis', value: 1 });
    revision++;
    expect(await outerB.get(args)).toBe(2);
  });

  test('is not shared between namespaces, versions or ids of different types', async (context) => {
    const { origin, join } = await startFleet(context);
    const nodes = [join(), join({ cache: { namespace: 'other' } }), join({ definition: { version: 2 } })];
    for (const node of await Promise.all(nodes)) await node.docs.get(DOC);
    for (const id of ['7', '\ud800', '\ud801']) await (await join()).docs.get({ tenant: 'acme', id });
    expect(origin.loads).toBe(6);
  });

  test('is out of reach of a process with another secret or salt, whose invalidations reject', async (context) => {
    const { redis, origin, join } = await startFleet(context);
    const [a, b] = await Promise.all([join({ store: { secret: SECRET } }), join({ store: { secret: SECRET } })]);
    await a.warm();
    expect(await b.docs.getDetailed(DOC)).toMatchObject({ layer: 'redis' });
    const strangers = [
      { store: { url: redis.url } },
      { store: { url: redis.url, secret: `${SECRET}!` }, cache: { memory: false } },
      { store: { url: redis.url, secret: SECRET }, cache: { salt: 'other' } },
    ];
    await Promise.all(
      strangers.map(async (options) => {
        const stranger = createNode(context, origin, options);
        expect(await stranger.docs.getDetailed(DOC)).toMatchObject({ reason: 'store-unavailable' });
        await expect(stranger.docs.invalidate(DOC)).rejects.toThrow('another salt or secret');
      }),
    );
    expect(a.status().counters.epochs).toBe(1);
  });

  test('is read in one round trip with the others of its tick, and then not at all', async (context) => {
    const { redis, join } = await startFleet(context);
    const [a, b] = await Promise.all([join(), join()]);
    const docs = Array.from({ length: 100 }, (_, id) => ({ tenant: 'acme', id }));
    await a.docs.getMany(docs);
    await redis.command('CONFIG', 'RESETSTAT');
    for (let round = 0; round < 3; round++) await Promise.all(docs.map((doc) => b.docs.get(doc)));
    expect(await redis.command('INFO', 'commandstats')).toContain('cmdstat_mget:calls=1,');
  });
});

describe.concurrent('a fill', () => {
  test('runs once for a hundred reads in each of four caches', async (context) => {
    const { origin, join } = await startFleet(context);
    const nodes = await Promise.all([join(), join(), join(), join({ cache: { memory: false } })]);
    const finish = origin.hold();
    const answers = Promise.all(nodes.flatMap((node) => Array.from({ length: 100 }, () => node.docs.getDetailed(DOC))));
    // Longer than a fill lease, so the holder must renew it.
    const heldUntil = performance.now() + 4000;
    await until('the lease to need renewing', () => performance.now() > heldUntil);
    finish();
    expect(new Set((await answers).map((answer) => answer.coordination))).toEqual(new Set(['fleet']));
    expect(origin.loads).toBe(1);
  });

  test('in bulk loads each id once, when two caches ask in opposite orders', async (context) => {
    const { origin, join } = await startFleet(context);
    const options = { definition: { loadMany: (list) => Promise.all(list.map(origin.load)), loadTimeout: '10s' } };
    const [a, b] = await Promise.all([join(options), join(options)]);
    const docs = Array.from({ length: 40 }, (_, id) => ({ tenant: 'acme', id }));
    // Each holds some leases while it waits for those of the other.
    const finish = origin.hold();
    const halves = [a.docs.getMany(docs.slice(0, 10)), b.docs.getMany(docs.slice(30))];
    await until('the first loads', () => origin.loads === 20);
    const wholes = Promise.all([a.docs.getMany(docs), b.docs.getMany(docs.toReversed())]);
    finish();
    const [forwards, backwards] = await wholes;
    await Promise.all(halves);
    expect([forwards, origin.loads]).toEqual([backwards.toReversed(), 40]);
  });

  test('is taken over from a holder that has gone silent, which then cannot store', async (context) => {
    const { origin, join, joinByRelay } = await startFleet(context);
    const [holder, heir] = await Promise.all([joinByRelay(), join()]);
    await holder.warm({ tenant: 'acme', id: 8 });
    const finish = origin.hold();
    const late = holder.docs.getDetailed(DOC);
    await until('the load', () => origin.loads === 2);
    holder.relay.partition();
    origin.gate = undefined;
    origin.version++;
    expect(await heir.version()).toBe(2);
    holder.relay.heal();
    await until('the lease', () => holder.docs.getIfFresh({ tenant: 'acme', id: 8 }) !== undefined);
    finish();
    expect(await late).toMatchObject({ notStored: { reason: 'fenced' } });
    expect([await holder.version(), await (await join()).version()]).toEqual([2, 2]);
  });

  test('that fails hands the lease to a waiter', async (context) => {
    const { redis, join } = await startFleet(context);
    let fail: ((error: Error) => void) | undefined;
    const load = () => new Promise((_, reject) => (fail = reject));
    const [holder, waiter] = await Promise.all([join({ definition: { load } }), join()]);
    const failed = holder.docs.get(DOC).catch((error) => error.message);
    await until('the load', () => fail);
    const waited = waiter.docs.getDetailed(DOC);
    const [lease] = await redis.command<string[]>('KEYS', '*:fill');
    await until('the waiter', async () => (await redis.command('HLEN', lease)) === 3);
    fail?.(new Error('down'));
    expect(await failed).toBe('down');
    expect(await waited).toMatchObject({ layer: 'origin', coordination: 'fleet' });
  });

  for (const memory of [true, false]) {
    test(`soon after an invalidation is not stored under originLag (memory: ${memory})`, async (context) => {
      const { join, entryKeys } = await startFleet(context);
      const [writer, reader] = await Promise.all([
        join(),
        join({ cache: { memory }, definition: { originLag: '2s' } }),
      ]);
      const stored = async (args) => (await reader.docs.getDetailed(args)).notStored === undefined;
      await writer.cache.invalidate({ tags: ['settle'] });
      await until('the first lag to pass', () => stored({ tenant: 'acme', id: 1 }));
      await writer.docs.invalidate(DOC);
      expect([await stored(DOC), await stored({ tenant: 'acme', id: 2 })]).toEqual([false, true]);
      expect(await entryKeys()).toHaveLength(2);
      await until('the lag to pass', () => stored(DOC));
    });
  }
});

describe.concurrent('a cache without memory', () => {
  test('holds no lease, and checks every answer in Redis', async (context) => {
    const { origin, join } = await startFleet(context);
    const background: Promise<unknown>[] = [];
    const options = { cache: { memory: false, waitUntil: (work) => background.push(work) } };
    const [a, b, member] = await Promise.all([join(options), join(options), join()]);
    await member.warm();
    expect(await a.docs.getDetailed(DOC)).toMatchObject({ layer: 'redis' });
    origin.version++;
    const receipt = await b.docs.invalidate(DOC);
    expect(receipt.acknowledged.length + receipt.lapsed.length).toBe(1);
    expect([await a.version(), await member.version(), origin.loads]).toEqual([2, 2, 2]);
    expect(background).not.toEqual([]);
  });

  test('neither stores nor shares a load that another process has invalidated', async (context) => {
    const { origin, join } = await startFleet(context);
    const [node, writer] = await Promise.all([join({ cache: { memory: false } }), join()]);
    const finish = origin.hold();
    const early = node.docs.getDetailed(DOC);
    await until('the load', () => origin.loads === 1);
    origin.version++;
    await writer.docs.invalidate(DOC);
    const late = node.version();
    finish();
    expect(await early).toMatchObject({ value: { version: 1 }, notStored: { reason: 'invalidated' } });
    expect(await late).toBe(2);
  });
});
