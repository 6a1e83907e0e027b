// Real processes on real servers, through one fault after another. A checker then reads the whole history.
import { describe, expect, test } from 'vitest';
import { startRedis, until } from '../servers/redis.js';
import { startCluster, startSentinel } from '../servers/redis-fleets.js';
import { startRelay } from '../servers/redis-relay.js';
import { Fleet } from './fleet.fixture.js';

const CLEAN = { unsafe: [], hung: [] };

/** Three processes, the last without memory. */
async function startFleet(context, server, settingsOf) {
  context.onTestFinished(() => server.stop());
  const fleet = new Fleet(context);
  const workers = await Promise.all([0, 1, 2].map((index) => fleet.start({ memory: index < 2, ...settingsOf(index) })));
  await fleet.progress();
  return { fleet, workers };
}

describe('no unsafe hit and no hung read', { timeout: 180_000 }, () => {
  test('with frozen, killed and partitioned processes, and a rolling deploy', async (context) => {
    const redis = await startRedis();
    const relay = await startRelay(redis.port);
    context.onTestFinished(() => relay.stop());
    const { fleet, workers } = await startFleet(context, redis, (index) => ({
      url: index === 0 ? relay.url : redis.url,
    }));
    const [first, second] = workers;
    await fleet.without(
      second,
      () => second.kill('SIGSTOP'),
      () => second.kill('SIGCONT'),
    );
    for (const direction of ['both', 'replies'])
      await fleet.without(first, () => relay.partition(direction), relay.heal);
    await fleet.without(
      second,
      () => second.kill('SIGKILL'),
      () => fleet.workers.delete(second),
    );
    for (const old of [...fleet.workers]) {
      await fleet.start({ url: redis.url, version: 2 });
      await fleet.progress();
      await fleet.stop(old);
    }
    expect(await fleet.verdict()).toEqual(CLEAN);
  });

  test('with eviction, FLUSHALL, refused writes and a restart from an old snapshot', async (context) => {
    const redis = await startRedis();
    const { fleet } = await startFleet(context, redis, () => ({ url: redis.url }));
    const info = async (name) =>
      Number(new RegExp(`${name}[:=](\\d+)`).exec(await redis.command('INFO', 'all'))?.[1] ?? 0);

    // Fillers press on a server that is nearly full, and then no key at all has room.
    await redis.command(
      'CONFIG',
      'SET',
      'maxmemory-policy',
      'allkeys-lru',
      'maxmemory',
      `${(await info('used_memory')) + 200_000}`,
    );
    for (let i = 0; i < 100; i++) await redis.command('SET', `filler:${i}`, 'x'.repeat(30_000)).catch(() => {});
    await redis.command('CONFIG', 'SET', 'maxmemory', '1');
    await until('every key to be evicted', async () => (await redis.command('DBSIZE')) === 0);
    expect(await info('evicted_keys')).toBeGreaterThan(12);
    await redis.command('CONFIG', 'SET', 'maxmemory', '0');
    await fleet.progress();

    await redis.command('FLUSHALL');
    await fleet.progress();
    await redis.command('SAVE');

    await redis.command('CONFIG', 'SET', 'min-replicas-to-write', '1');
    await until('writes to be refused', async () => (await info('errorstat_NOREPLICAS:count')) > 60);
    await redis.command('CONFIG', 'SET', 'min-replicas-to-write', '0');
    await fleet.progress();

    await redis.restart();
    expect(await info('rdb_last_load_keys_loaded')).toBeGreaterThan(4);
    await fleet.progress();
    expect(await fleet.verdict()).toEqual(CLEAN);
  });

  test('through a Sentinel failover with both primaries alive', async (context) => {
    const group = await startSentinel();
    const sentinel = { name: group.name, sentinelRootNodes: group.sentinels };
    const { fleet } = await startFleet(context, group, () => ({ sentinel }));
    const deposed = await group.primary();
    await group.failover();
    expect(await deposed.command('SET', 'still', 'writable')).toBe('OK');
    await fleet.start({ sentinel });
    await fleet.progress(fleet.workers, { hits: 100, confirmed: 20 });
    expect(await fleet.verdict()).toEqual(CLEAN);
  });

  test('through a Cluster reshard of the entries and the log', async (context) => {
    const servers = await startCluster();
    const cluster = { rootNodes: servers.primaries.map(({ url }) => ({ url })) };
    const { fleet } = await startFleet(context, servers, () => ({ cluster }));
    const keys = (await Promise.all(servers.primaries.map((server) => server.command('KEYS', '*')))).flat();
    expect(keys.filter((key) => key.includes('{log:'))).toHaveLength(4);
    for (const slot of new Set(await Promise.all(keys.map(servers.slotOf)))) {
      const owner = await servers.ownerOf(slot);
      await servers.moveSlot(
        slot,
        servers.primaries.find((server) => server !== owner),
      );
    }
    await fleet.progress(fleet.workers, { hits: 100, confirmed: 20 });
    expect(await fleet.verdict()).toEqual(CLEAN);
  });
});

test('the checker finds unsafe hits among processes that do not hear each other', async (context) => {
  const redis = await startRedis();
  const { fleet } = await startFleet(context, redis, (index) => ({ url: redis.url, namespace: `apart-${index}` }));
  await fleet.progress();
  expect((await fleet.verdict()).unsafe.length).toBeGreaterThan(0);
});
