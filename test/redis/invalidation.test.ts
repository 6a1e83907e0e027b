import { describe, expect, test } from 'vitest';
import { until } from '../servers/redis.js';
import { DOC, logKey, startFleet } from './fleet.fixture.js';

describe.concurrent('an awaited invalidation', () => {
  test('reaches the memory of every process, by resource, tag, tenant and definition', async (context) => {
    const { origin, join } = await startFleet(context);
    const [a, b, c] = await Promise.all([join(), join(), join()]);
    const ways = [
      () => a.docs.invalidate({ tenant: 'acme', id: '7' }),
      () => a.cache.invalidate({ tags: ['library:acme'] }),
      () => a.cache.invalidate({ tenant: 'acme' }),
      () => a.docs.invalidateAll(),
    ];
    for (const invalidate of ways) {
      await Promise.all([b.warm(), c.warm()]);
      origin.version++;
      const receipt = await invalidate();
      expect([b.docs.getIfFresh(DOC), c.docs.getIfFresh(DOC)]).toEqual([undefined, undefined]);
      expect(receipt).toMatchObject({ coordination: 'fleet', confirmed: true });
      expect(receipt.acknowledged.length + receipt.lapsed.length).toBe(3);
      expect([await b.version(), await c.version()]).toEqual([origin.version, origin.version]);
    }
  });

  test('holds when a connection drops for a moment, and the rest of memory survives', async (context) => {
    const { origin, join, joinByRelay } = await startFleet(context);
    const [writer, reader] = await Promise.all([join(), joinByRelay()]);
    const other = { tenant: 'acme', id: 8 };
    await writer.cache.invalidate({ tags: ['settle'] });
    await Promise.all([reader.warm(), reader.warm(other)]);
    reader.relay.partition();
    origin.version++;
    const invalidated = writer.docs.invalidate(DOC);
    await until('the append', () => writer.docs.getIfFresh(DOC) === undefined);
    reader.relay.drop();
    reader.relay.heal();
    await invalidated;
    expect(await reader.version()).toBe(2);
    await until('the untouched entry', () => reader.docs.getIfFresh(other)?.version === 1);
  });

  test('waits out a silent process once, and that process serves nothing meanwhile', async (context) => {
    const { origin, join, joinByRelay } = await startFleet(context);
    const [writer, cutOff] = await Promise.all([join(), joinByRelay()]);
    await writer.cache.invalidate({ tags: ['settle'] });
    await cutOff.warm();
    cutOff.relay.partition();
    origin.version++;
    expect((await writer.docs.invalidate(DOC)).lapsed).toHaveLength(1);
    expect(await cutOff.docs.getDetailed(DOC)).toMatchObject({ value: { version: 2 }, coordination: 'process' });
    expect((await writer.docs.invalidate(DOC)).lapsed).toEqual([]);
    cutOff.relay.heal();
    await cutOff.warm();
    expect(await cutOff.version()).toBe(2);
  });

  test('is not delayed by a process that has closed', async (context) => {
    const { redis, join } = await startFleet(context);
    const [writer, leaver] = await Promise.all([join(), join()]);
    await leaver.cache.close();
    const receipt = await writer.docs.invalidate(DOC);
    expect([receipt.acknowledged.length, receipt.lapsed.length]).toEqual([1, 0]);
    await writer.cache.close();
    expect((await redis.command<string[]>('HKEYS', logKey('state'))).filter((f) => f.startsWith('m:'))).toEqual([]);
  });

  for (const loss of ['FLUSHALL', ...['state', 'records', 'tags', 'old-tags'].map(logKey)]) {
    test(`holds after the loss of ${loss}, against a process that has not noticed`, async (context) => {
      const { redis, origin, join, joinByRelay } = await startFleet(context);
      const [writer, cutOff] = await Promise.all([join(), joinByRelay()]);
      await writer.cache.invalidate({ tags: ['settle'] });
      await cutOff.warm();
      cutOff.relay.partition();
      await (loss === 'FLUSHALL' ? redis.command(loss) : redis.command('DEL', loss));
      origin.version++;
      await writer.docs.invalidate(DOC);
      expect(cutOff.docs.getIfFresh(DOC)).toBeUndefined();
      expect(writer.status().counters.epochs).toBe(2);
      expect(await (await join()).version()).toBe(2);
    });
  }

  test('survives a restart from a snapshot that was taken before it', async (context) => {
    const { redis, origin, join, entryKeys } = await startFleet(context);
    const writer = await join();
    await writer.warm();
    await redis.command('SAVE');
    origin.version++;
    await writer.docs.invalidate(DOC);
    await writer.cache.close();
    await redis.restart();
    expect(await entryKeys()).toHaveLength(1);
    expect(await (await join()).docs.getDetailed(DOC)).toMatchObject({ value: { version: 2 }, reason: 'invalidated' });
  });

  test('keeps a load that began before it out of Redis, wherever that load runs', async (context) => {
    const { origin, join } = await startFleet(context);
    const [writer, slow] = await Promise.all([join(), join()]);
    const finish = origin.hold();
    const early = slow.docs.getDetailed(DOC);
    await until('the load', () => origin.loads === 1);
    origin.gate = undefined;
    origin.version++;
    await writer.docs.invalidate(DOC);
    expect(await writer.version()).toBe(2);
    finish();
    expect(await early).toMatchObject({ value: { version: 1 }, notStored: { reason: 'invalidated' } });
    expect([await slow.version(), await (await join()).version()]).toEqual([2, 2]);
  });

  test('is known to a process that starts later, which still hits what was not touched', async (context) => {
    const { origin, join } = await startFleet(context);
    const writer = await join();
    const other = { tenant: 'acme', id: 8 };
    await Promise.all([writer.warm(), writer.warm(other)]);
    origin.version++;
    await writer.docs.invalidate(DOC);
    const late = await join();
    expect(await late.docs.getDetailed(other)).toMatchObject({ layer: 'redis', value: { version: 1 } });
    expect(await late.docs.getDetailed(DOC)).toMatchObject({ reason: 'invalidated', value: { version: 2 } });
    await writer.docs.invalidate(other);
    expect(await late.version(other)).toBe(2);
  });

  for (const version of [1, 2]) {
    test(`widens when a deploy with version ${version} names resources differently`, async (context) => {
      const { origin, join } = await startFleet(context);
      const before = await join();
      const deploy = { definition: { version, resource: [] } };
      const after = await join(deploy);
      await before.warm();
      await after.warm();
      origin.version++;
      await after.docs.invalidate({ tenant: 'acme' } as never);
      expect(after.docs.getIfFresh(DOC)).toBeUndefined();
      expect([await (await join()).version(), await before.version()]).toEqual([2, 2]);
      await after.warm();
      origin.version++;
      await before.docs.invalidate(DOC);
      expect([await (await join(deploy)).version(), await after.version()]).toEqual([3, 3]);
    });
  }

  test('that is soft leaves the value stale, for running processes and new ones', async (context) => {
    const { origin, join } = await startFleet(context);
    const options = { definition: { staleWhileRevalidate: '1m' } };
    const [writer, reader] = await Promise.all([join(options), join(options)]);
    await reader.warm();
    origin.version++;
    await writer.docs.invalidate(DOC, { soft: true });
    const finish = origin.hold();
    for (const node of [reader, await join(options)]) {
      const stale = { outcome: 'stale-while-revalidate', value: { version: 1 } };
      expect(await node.docs.getDetailed(DOC)).toMatchObject(stale);
    }
    await until('the refresh', () => origin.loads === 2);
    finish();
    await until('the new value', async () => (await reader.version()) === 2);
    expect(origin.loads).toBe(2);
  });

  test('that is soft opens no stale window in a process that hears of it late', async (context) => {
    const { origin, join, joinByRelay } = await startFleet(context);
    const options = { definition: { staleWhileRevalidate: '2s' } };
    const [writer, cutOff] = await Promise.all([join(options), joinByRelay(options)]);
    await cutOff.warm();
    cutOff.relay.partition();
    origin.version++;
    await writer.docs.invalidate(DOC, { soft: true });
    await until('the window to close', async () => (await writer.docs.explain(DOC)).outcome === 'miss');
    cutOff.relay.heal();
    await cutOff.warm({ tenant: 'acme', id: 8 });
    expect(await cutOff.version()).toBe(2);
  });

  test('shares its round trips with the others that are under way', async (context) => {
    const { redis, join } = await startFleet(context);
    const [writer, reader] = await Promise.all([join(), join()]);
    const docs = Array.from({ length: 5000 }, (_, id) => ({ tenant: 'acme', id }));
    await reader.warm(docs[4999]);
    await Promise.all(docs.map((doc) => writer.docs.invalidate(doc)));
    expect(reader.docs.getIfFresh(docs[4999])).toBeUndefined();
    expect(await redis.command('HGET', logKey('state'), 'head')).toBe('3');
  });

  test('with wait: false returns unconfirmed, and still arrives', async (context) => {
    const { origin, join } = await startFleet(context);
    const [writer, reader] = await Promise.all([join(), join()]);
    await reader.warm();
    origin.version++;
    expect(await writer.docs.invalidate(DOC, { wait: false })).toMatchObject({ confirmed: false });
    expect(await writer.version()).toBe(2);
    await until('the new value', async () => (await reader.version()) === 2);
  });

  test('reaches a definition that is kept out of Redis', async (context) => {
    const { origin, join, entryKeys } = await startFleet(context);
    const [writer, reader] = await Promise.all([join(), join({ definition: { shared: false } })]);
    expect(await reader.docs.getDetailed(DOC)).toMatchObject({ coordination: 'process' });
    await reader.warm();
    expect(await entryKeys()).toEqual([]);
    origin.version++;
    await writer.docs.invalidate(DOC);
    expect(await reader.version()).toBe(2);
  });
});
