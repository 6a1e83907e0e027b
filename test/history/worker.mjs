// Reads and invalidates without pause, and writes each operation to a file with times from the machine's monotonic
// clock. The file is written synchronously, so a killed process's history is complete.
import { openSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createCluster, createSentinel } from 'redis';
import { createCache } from 'safehit';
import { postgresStore } from 'safehit/postgres';
import { redisStore } from 'safehit/redis';

const { url, logUrl, sentinel, cluster, namespace, version, memory, historyPath } = JSON.parse(process.argv[2]);
const ROWS = 12;
const history = openSync(historyPath, 'a');
const log = (event) => writeSync(history, `${JSON.stringify(event)}\n`);
const now = () => Number(process.hrtime.bigint() / 1000n) / 1000;
const pick = () => Math.floor(Math.random() * ROWS);

const client = (sentinel && createSentinel(sentinel)) ?? (cluster && createCluster(cluster));
const redis = (url ?? client) && redisStore({ ...(url ? { url } : { client }), onError() {} });
const store = logUrl ? postgresStore({ url: logUrl, values: redis, onError() {} }) : redis;
const cache = createCache({ namespace, memory, store });
// The second version names its resources differently.
const extra = version === 2 ? { locale: 'en' } : {};
const rows = cache.define({
  name: 'row',
  version,
  scope: 'tenant',
  key: ['id', ...Object.keys(extra)],
  ttl: '1h',
  tags: ({ id }) => [`row:${id}`],
  load: ({ id }) => sleep(Math.random() ** 4 * 100, { id, version, loadBegan: now() }),
});

const progress = { hits: 0, confirmed: 0 };
let stopping = false;
process.on('message', (message) => {
  if (message === 'stop') stopping = true;
  else process.send(progress);
});

async function read() {
  const id = pick();
  const began = now();
  const { value, outcome } = await rows.getDetailed({ tenant: 'acme', id, ...extra });
  if (outcome === 'fresh') progress.hits++;
  log({ kind: 'read', id, version, began, ended: now(), value });
}

async function invalidate() {
  const id = pick();
  const began = now();
  try {
    await (id % 2 ? rows.invalidate({ tenant: 'acme', id, ...extra }) : cache.invalidate({ tags: [`row:${id}`] }));
    log({ kind: 'invalidation', id, began, ended: now() });
    progress.confirmed++;
  } catch (error) {
    if (error.code !== 'SAFEHIT_INVALIDATION_UNCONFIRMED') throw error;
  }
}

async function repeat(operation, pauseMs) {
  while (!stopping) await operation().then(() => sleep(Math.random() * pauseMs));
}

process.send(progress);
await Promise.all([
  repeat(read, 8),
  repeat(read, 8),
  repeat(read, 8),
  repeat(invalidate, 200),
  repeat(invalidate, 200),
]);
await cache.close();
process.disconnect();
