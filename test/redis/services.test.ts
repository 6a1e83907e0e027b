// What managed services and other servers withhold, reproduced on Redis.
import { describe, expect, type TestContext, test } from 'vitest';
import * as entryScripts from '../../src/adapters/redis/entry-scripts.js';
import * as logScripts from '../../src/adapters/redis/log-scripts.js';
import { urlDriver } from '../../src/adapters/redis/node-redis.js';
import { RedisBackend } from '../../src/adapters/redis/redis-backend.js';
import { systemClock } from '../../src/core/clock.js';
import type { Message } from '../../src/fleet/backend.js';
import { type RedisServer, startRedis, until } from '../servers/redis.js';
import { startCluster } from '../servers/redis-fleets.js';
import { createNode, DOC, fillRedis, Origin, startFleet } from './fleet.fixture.js';

function openBackend(context: TestContext, url: string, process: string) {
  const messages: Message[] = [];
  const onMessage = (message: Message) => void messages.push(message);
  const session = { clock: systemClock, namespace: 'default', process, fingerprint: 'ours', onMessage };
  const backend = new RedisBackend(urlDriver(url), session);
  context.onTestFinished(() => backend.close());
  return { backend, messages };
}

async function single(context: TestContext, config: string[]): Promise<RedisServer> {
  return (await startFleet(context, { config })).redis;
}

const RESTRICTIONS: [string, (context: TestContext) => Promise<RedisServer>, string][] = [
  ['no INFO in scripts', (context) => single(context, ['user default on nopass ~* &* +@all -info']), 'may not read'],
  [
    'no replication section in INFO',
    (context) => single(context, ['rename-command INFO ""', 'rename-command ECHO INFO', 'rename-command CLUSTER ""']),
    'INFO shows no master_replid',
  ],
  [
    'cluster mode with a replica, and no WAIT',
    async (context) => {
      const cluster = await startCluster({ shards: 1, replicas: true, config: ['rename-command WAIT ""'] });
      context.onTestFinished(() => cluster.stop());
      return cluster.primaries[0];
    },
    'refuses WAIT',
  ],
];

describe.concurrent('a server', () => {
  test.for(RESTRICTIONS)('with %s holds values, and is refused for the log', async ([, start, cause], context) => {
    const server = await start(context);
    const [holder, waiter] = ['a', 'b'].map((process) => openBackend(context, server.url, process));
    const { entries } = holder.backend;
    const text = 'x'.repeat(40);
    await waiter.backend.listen();
    expect(await entries.claim('key', '', 'first', 60_000)).toBe('granted');
    expect(await waiter.backend.entries.claim('key', '', 'second', 60_000)).toBe('held');
    await entries.renew('key', 'first', 60_000);
    expect(await entries.store('key', 'first', text, 60_000)).toBe(true);
    await until('the message', () => waiter.messages.some(({ kind }) => kind === 'filled'));
    expect(await waiter.backend.entries.get(['key', 'other'])).toEqual([text, null]);
    expect((await entries.scan('')).keys).toEqual(['key']);
    await entries.discard('key', text.slice(0, 23));
    expect(await server.command('KEYS', '*')).toEqual(['safehit:default:{key}:fill:ended']);

    const node = createNode(context, new Origin(), { store: { url: server.url } });
    expect(await node.docs.getDetailed(DOC)).toMatchObject({ reason: 'store-unavailable' });
    await until('the report', () => node.errors.length > 0);
    expect(node.errors[0].message).toMatch(new RegExp(`cannot hold the log.*${cause}.*postgresStore`));
  });

  test('is sent no script with a shebang, which Redis 6 and Dragonfly cannot compile', () => {
    const sources = [...Object.values(entryScripts), ...Object.values(logScripts)].map(({ source }) => source);
    expect(sources.length).toBeGreaterThan(0);
    expect(sources.filter((source) => source.startsWith('#!'))).toEqual([]);
  });

  test('of a Cluster may be named by url, whose credentials then serve for the others', async (context) => {
    const cluster = await startCluster({ config: ['user app on >p@ss ~* &* +@all'] });
    context.onTestFinished(() => cluster.stop());
    for (const server of cluster.primaries) await server.command('ACL', 'SETUSER', 'default', 'resetkeys');
    const store = { url: cluster.primaries[0].url.replace('//', '//app:p%40ss@') };
    const origin = new Origin();
    const docs = Array.from({ length: 60 }, (_, id) => ({ tenant: 'acme', id }));
    await fillRedis(context, origin, store, docs);
    for (const server of cluster.primaries) expect(await server.command('DBSIZE')).toBeGreaterThan(0);
    const [writer, reader] = [0, 1].map(() => createNode(context, origin, { store }));
    await reader.warm();
    origin.version++;
    await writer.docs.invalidate(DOC);
    expect(await reader.version()).toBe(2);
  });

  test.for(['resetchannels', '-subscribe', '-publish'])(
    'with %s is named for denying Pub/Sub',
    async (rule, context) => {
      const redis = await single(context, [`user app on >password ~* &* +@all ${rule}`]);
      const { backend } = openBackend(context, redis.url.replace('//', '//app:password@'), 'a');
      await expect(backend.listen()).rejects.toThrow(/denies Pub\/Sub.*channels safehit:default:\*.*NOPERM/);
    },
  );

  test('that comes back is subscribed to again, with no log operation', async (context) => {
    const redis = await startRedis();
    context.onTestFinished(() => redis.stop());
    await openBackend(context, redis.url, 'a').backend.listen();
    await redis.restart();
    await until('the subscription', async () => (await redis.command<string[]>('PUBSUB', 'CHANNELS')).length === 2);
    expect(await redis.command('KEYS', '*')).toEqual([]);
  });
});
