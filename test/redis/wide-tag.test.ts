import { createCluster } from 'redis';
import { expect, test } from 'vitest';
import { startCluster } from '../servers/redis-fleets.js';
import { createNode, Origin } from './fleet.fixture.js';

const ENTRIES = 100_000;

test('one tag covers 100,000 entries on Cluster, and invalidating it touches none of them', {
  timeout: 300_000,
}, async (context) => {
  const cluster = await startCluster();
  context.onTestFinished(() => cluster.stop());
  const origin = new Origin();
  const client = createCluster({ rootNodes: cluster.primaries.map(({ url }) => ({ url })) });
  const join = () => createNode(context, origin, { store: { client }, cache: { maxEntries: 100 } });
  const pages = Array.from({ length: ENTRIES / 200 }, (_, page) =>
    Array.from({ length: 200 }, (_, i) => ({ tenant: 'wide', id: page * 200 + i })),
  );
  const onEach = <Reply>(...args: string[]) =>
    Promise.all(cluster.primaries.map((node) => node.command<Reply>(...args)));
  // Without the four keys of the log.
  const stored = async () => (await onEach<number>('DBSIZE')).reduce((sum, keys) => sum + keys, -4);

  // On a busy machine, a timeout may keep some out of Redis.
  while ((await stored()) < ENTRIES) {
    const filler = join();
    await filler.state('connected');
    for (const page of pages) await filler.docs.getMany(page);
    await filler.cache.close();
  }
  const writer = join();
  await writer.state('connected');

  await onEach('CONFIG', 'RESETSTAT');
  origin.version++;
  await writer.cache.invalidate({ tags: ['library:wide'] });
  const stats = (await onEach<string>('INFO', 'commandstats', 'errorstats')).join();
  expect(stats).not.toMatch(/CROSSSLOT|cmdstat_(unlink|del|scan):/);
  expect(await stored()).toBeGreaterThanOrEqual(ENTRIES);

  const reader = join();
  await reader.state('connected');
  const reasons = new Set<string>();
  for (const page of pages.filter((_, index) => index % 10 === 0)) {
    for (const { reason } of await Promise.all(page.map((doc) => reader.docs.explain(doc)))) reasons.add(reason);
  }
  expect(reasons).toEqual(new Set(['invalidated']));
});
