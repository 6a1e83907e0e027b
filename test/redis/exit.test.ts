import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type Cluster, type SentinelGroup, startCluster, startSentinel } from '../servers/redis-fleets.js';

let group: SentinelGroup;
let cluster: Cluster;

beforeAll(async () => {
  [group, cluster] = await Promise.all([startSentinel(1), startCluster()]);
});
afterAll(() => Promise.all([group?.stop(), cluster?.stop()]));

const node = () => `{ host: '127.0.0.1', port: ${cluster.primaries[0].port} }`;
const sentinels = () => JSON.stringify(group.sentinels);

const STORES: Record<string, () => string> = {
  url: () => `url: '${group.servers[0].url}'`,
  'url, Cluster': () => `url: '${cluster.primaries[0].url}'`,
  'redis, Sentinel': () =>
    `client: require('redis').createSentinel({ name: 'main', sentinelRootNodes: ${sentinels()} })`,
  'ioredis, Sentinel': () =>
    `client: new (require('ioredis'))({ name: 'main', sentinels: ${sentinels()}, lazyConnect: true })`,
  'ioredis, Cluster': () => `client: new (require('ioredis').Cluster)([${node()}], { lazyConnect: true })`,
};

test.concurrent.for(Object.keys(STORES))('a script that never closes finishes its work and exits: %s', async (name) => {
  // In a new namespace the invalidation takes 2 s, during which nothing else holds the process.
  const source = `(async () => {
    const store = require('safehit/redis').redisStore({ ${STORES[name]()}, timeout: 1800 });
    const cache = require('safehit').createCache({ store, namespace: '${name.replace(/\W+/, '-')}' });
    const docs = cache.define({ name: 'doc', scope: 'public', key: ['id'], ttl: '1m', load: ({ id }) => id });
    const values = await docs.getMany(Array.from({ length: 20 }, (_, id) => ({ id })));
    const confirm = () => docs.invalidate({ id: 1 }).catch(confirm);
    console.log(JSON.stringify([values.length, (await confirm()).confirmed]));
  })()`;
  const { stdout } = await promisify(execFile)(process.execPath, ['-e', source], { timeout: 40_000 });
  expect(stdout).toBe('[20,true]\n');
});
