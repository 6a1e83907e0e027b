// One process of the soak: it reads and writes at a steady rate, judges every answer, and reports on its own health.
import { getEventListeners } from 'node:events';
import { openSync, readdirSync, readFileSync, readSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { createCache } from 'safehit';
import { openOutbox, postgresStore } from 'safehit/postgres';
import { redisStore } from 'safehit/redis';
import { systemClock } from '../../dist/esm/core/clock.js';

const { redisUrl, logUrl, postgresUrl, floorsPath, rows } = JSON.parse(process.argv[2]);
const totals = { reads: 0, failures: {}, writes: 0, unsafe: 0, hung: 0, unhandled: 0, stallMs: 0 };
process.on('unhandledRejection', (error) => console.error(error, ++totals.unhandled));

let timers = 0;
const clock = {
  ...systemClock,
  after(delayMs, task, mode) {
    let live = 1;
    const end = () => {
      timers -= live;
      live = 0;
    };
    timers++;
    const timer = systemClock.after(delayMs, () => end() ?? task(), mode);
    return { cancel: () => end() ?? timer.cancel() };
  },
};

// Each row's last confirmed version lies in a file that all processes share. A read may return nothing older.
const floors = openSync(floorsPath, 'r+');
const word = new Uint32Array(1);
const floorOf = (id) => readSync(floors, word, 0, 4, 4 * id) && word[0];
const confirm = (id, version) => writeSync(floors, Uint32Array.of(version), 0, 4, 4 * id);

const quiet = () => {};
const pool = new pg.Pool({ connectionString: postgresUrl, max: 6 }).on('error', quiet);
const redis = redisStore({ url: redisUrl, onError: quiet });
const store = logUrl ? postgresStore({ url: logUrl, values: redis, onError: quiet }) : redis;
const cache = createCache({ clock, maxBytes: '2MB', store });
const outbox = await openOutbox({ pool, cache, onError: quiet });
const tenantOf = (id) => `tenant-${id % 50}`;
const select = async (ids) => (await pool.query('SELECT * FROM documents WHERE id = ANY($1)', [ids])).rows;
const common = {
  scope: 'tenant',
  key: ['id'],
  ttl: '20s',
  staleWhileRevalidate: '5s',
  staleIfError: '1m',
  loadTimeout: '5s',
};
const documents = cache.define({
  ...common,
  name: 'document',
  load: async ({ id }) => (await select([id]))[0],
  loadMany: async (list) => {
    const found = await select(list.map(({ id }) => id));
    return list.map(({ id }) => found.find((row) => row.id === id));
  },
  tags: ({ id }) => [`row:${id}`],
});
const pages = cache.define({
  ...common,
  name: 'page',
  scope: 'principal',
  load: async ({ tenant, principal, id }, ctx) => ({ ...(await ctx.get(documents, { tenant, id })), principal }),
});

const shutdown = new AbortController();
const pick = () => Math.floor(rows ** Math.random()) - 1;

async function read() {
  const kind = Math.random();
  const ids = Array.from({ length: kind < 0.05 ? 10 : 1 }, pick);
  const oldest = ids.map(floorOf);
  const list = ids.map((id) => ({ tenant: tenantOf(id), id }));
  const principal = kind > 0.8 ? `user-${Math.floor(Math.random() * 3)}` : undefined;
  const options = { signal: shutdown.signal, timeout: kind < 0.5 ? '1s' : undefined };
  const hung = setTimeout(() => totals.hung++, 30_000);
  try {
    const values = principal
      ? [await pages.get({ ...list[0], principal }, options)]
      : await documents.getMany(list, options);
    for (const [i, value] of values.entries()) {
      if (value.id === ids[i] && value.version >= oldest[i] && value.principal === principal) continue;
      console.error('Unsafe:', { id: ids[i], oldest: oldest[i], principal, value }, ++totals.unsafe);
    }
    totals.reads += ids.length;
  } catch (error) {
    const cause = error.code ?? error.message;
    totals.failures[cause] = (totals.failures[cause] ?? 0) + 1;
  }
  clearTimeout(hung);
}

async function write() {
  const id = Math.random() < 0.3 ? pick() : Math.floor(Math.random() * rows);
  const { outcome, value } = await outbox.transaction(async (tx) => {
    if (id % 2 === 0) tx.invalidate(documents, { tenant: tenantOf(id), id });
    else tx.invalidate({ tags: [`row:${id}`] });
    const update = 'UPDATE documents SET version = version + 1, changed = now() WHERE id = $1 RETURNING version';
    return (await tx.client.query(update, [id])).rows[0].version;
  });
  if (outcome !== 'confirmed') return;
  confirm(id, value);
  totals.writes++;
}

// A stall is this thread's own CPU time between two beats of a 1 ms timer, so being frozen or descheduled is not one.
const threadMs = () => Number.parseInt(readFileSync('/proc/thread-self/schedstat', 'latin1'), 10) / 1e6;
let lastBeat = threadMs();
const heartbeat = setInterval(() => {
  const now = threadMs();
  totals.stallMs = Math.max(totals.stallMs, now - lastBeat);
  lastBeat = now;
}, 1);

function sample() {
  gc();
  lastBeat = threadMs();
  const { heapUsed, external } = process.memoryUsage();
  const listeners = getEventListeners(shutdown.signal, 'abort').length + pool.listenerCount('error');
  const files = readdirSync('/proc/self/fd').length;
  const report = {
    ...totals,
    hits: cache.stats().hits,
    heapMb: (heapUsed + external) / 2 ** 20,
    timers,
    listeners,
    files,
  };
  totals.stallMs = 0;
  return report;
}

const running = new Set();
let stopping = false;
process.on('message', (message) => {
  if (message === 'sample') process.send(sample());
  else stopping = true;
});
process.send('ready');

function start(operation) {
  const done = operation()
    .catch(quiet)
    .then(() => running.delete(done));
  running.add(done);
}

while (!stopping) {
  for (let i = 0; i < 10 && running.size < 200; i++) start(read);
  if (Math.random() < 0.15 && running.size < 200) start(write);
  await sleep(10);
}
await Promise.all(running);
await outbox.close();
await Promise.all([cache.close(), pool.end()]);
clearInterval(heartbeat);
await sleep(10);
process.send(sample(), () => process.disconnect());
