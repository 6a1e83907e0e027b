// Commit-to-invalid latency and the relay's drain rate, on PostgreSQL with its default durability and on Redis,
// with two other processes in the fleet. Arguments choose sections: latency, drain, journal.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { createCache } from 'safehit';
import { openOutbox, triggerSql } from 'safehit/postgres';
import { redisStore } from 'safehit/redis';
import { startPostgres } from '../../test/servers/postgres.js';
import { startPooler } from '../../test/servers/postgres-pooler.js';
import { startRedis, until } from '../../test/servers/redis.js';
import { median } from '../harness/index.js';

const SAMPLES = 300;
const UPDATE = 'UPDATE rows SET version = version + 1 WHERE id = $1';

const [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
const pooler = await startPooler(postgres);
const secret = randomUUID();
const env = { ...process.env, REDIS_URL: redis.url, SAFEHIT_SECRET: secret };
const readers = [1, 2].map(() => fork(new URL('./reader.ts', import.meta.url), { env }));
const [pool, pooled] = [postgres, pooler].map(({ url }) =>
  new pg.Pool({ connectionString: url }).on('error', () => {}),
);
const cache = createCache({ memory: false, store: redisStore({ url: redis.url, secret }) });
const writer = await openOutbox({ pool, cache, relay: false });

/** Hears when an invalidation is confirmed, which is the moment that it holds in every process. */
let onConfirmed = (): void => {};
const invalidate = cache.invalidate;
cache.invalidate = async (...args) => {
  const receipt = await invalidate(...args);
  onConfirmed();
  return receipt;
};

async function cachedInReaders(ids: number[], load: boolean): Promise<number> {
  const answers = readers.map((reader) => once(reader, 'message'));
  for (const reader of readers) reader.send({ ids, load });
  return (await Promise.all(answers)).reduce((sum, [count]) => sum + count, 0);
}

function verdict(met: boolean, target: string): string {
  return `target ${target}: ${met ? 'met' : 'MISSED'}`;
}

/** Times from just before COMMIT is sent, so the commit's own flush to disk is included. */
async function latency(name: string, write: (id: number, commitBegins: () => void) => Promise<unknown>): Promise<void> {
  const ids = Array.from({ length: SAMPLES }, (_, id) => id);
  await until('the readers', async () => (await cachedInReaders(ids, true)) === readers.length * SAMPLES);
  const times: number[] = [];
  for (const id of ids) {
    let began = 0;
    const confirmed = new Promise<number>((resolve) => {
      onConfirmed = () => resolve(performance.now());
    });
    await write(id, () => {
      began = performance.now();
    });
    times.push((await confirmed) - began);
    assert.equal(await cachedInReaders([id], false), 0);
    // Uneven gaps, so that writes do not fall into step with the relay's polls, and some long enough for it to idle.
    await sleep(Math.random() * (id % 20 === 0 ? 400 : 20));
  }
  const [p50, p99] = [median(times), times.sort((a, b) => a - b)[Math.floor(SAMPLES * 0.99)]];
  const figures = `median ${p50.toFixed(1)} ms, p99 ${p99.toFixed(1)} ms`;
  console.log(`  ${name.padEnd(36)} ${figures}  (${verdict(p50 < 10 && p99 < 50, '10 and 50')})`);
}

async function latencies(): Promise<void> {
  console.log('\nCommit to invalid in every process');
  await pool.query(`CREATE TABLE rows AS SELECT generate_series(0, ${SAMPLES}) AS id, 0 AS version`);
  await latency('floor: commit, invalidate, no outbox', async (id, commitBegins) => {
    commitBegins();
    await pool.query(UPDATE, [id]);
    await cache.invalidate({ tags: [`row:${id}`] });
  });
  await pool.query(triggerSql({ table: 'rows', tags: ['row:{id}'] }));
  await latency('transaction helper', (id, commitBegins) =>
    writer.transaction((tx) => tx.client.query(UPDATE, [id]).then(commitBegins)),
  );
  for (const [name, through] of [
    ['trigger and relay', pool],
    ['trigger and relay behind PgBouncer', pooled],
  ] as const) {
    const outbox = await openOutbox({ pool: through, cache });
    await latency(name, (id, commitBegins) => {
      commitBegins();
      return pool.query(UPDATE, [id]);
    });
    await outbox.close();
  }
}

/** Rows a second, each row with a tag of its own, until `timed` of `backlog` rows are confirmed and deleted. */
async function drainRate(backlog: number, timed: number): Promise<number> {
  await pool.query('TRUNCATE safehit.outbox');
  await pool.query('INSERT INTO safehit.outbox (tags) SELECT ARRAY[$2 || generate_series(1, $1)]', [
    backlog,
    randomUUID(),
  ]);
  const began = performance.now();
  const outbox = await openOutbox({ pool, cache });
  const delivered = (): number => outbox.relay?.stats().delivered ?? 0;
  while (delivered() < timed) await sleep(2);
  const rate = (1000 * delivered()) / (performance.now() - began);
  await outbox.close();
  assert.equal(Number((await pool.query('SELECT count(*) FROM safehit.outbox')).rows[0].count), backlog - delivered());
  return rate;
}

async function drains(): Promise<void> {
  console.log('\nRows that one relay drains in a second');
  const small: number[] = [];
  for (let round = 0; round < 3; round++) small.push(await drainRate(50_000, 50_000));
  const large = await drainRate(1_000_000, 1_000_000);
  for (let round = 0; round < 2; round++) small.push(await drainRate(50_000, 50_000));
  const usual = median(small);
  console.log(
    `  backlog of 50,000     ${usual.toFixed(0)}  (${verdict(usual >= 20_000, '20,000')}; rounds ${small.map(Math.round).join(', ')})`,
  );
  console.log(
    `  backlog of 1,000,000  ${large.toFixed(0)}  (${verdict(large >= 20_000, '20,000')}; ${(large / usual).toFixed(2)} of the above)`,
  );
}

async function journal(): Promise<void> {
  console.log('\nWrite-behind, 16 writers, 1,000 keys, a sink that takes 20 ms');
  const behind = writer.journal<number>({ name: 'bench', sink: () => sleep(20) });
  const times: number[] = [];
  const began = performance.now();
  let next = 0;
  const write = async (): Promise<void> => {
    while (next < 5000) {
      const start = performance.now();
      assert.equal((await behind.write(String(next % 1000), next++)).outcome, 'confirmed');
      times.push(performance.now() - start);
    }
  };
  await Promise.all(Array.from({ length: 16 }, write));
  const rate = (1000 * times.length) / (performance.now() - began);
  await behind.drain();
  console.log(
    `  ${rate.toFixed(0)} confirmed writes a second, median ${median(times).toFixed(1)} ms, ${behind.stats().delivered} calls of the sink`,
  );
}

try {
  const { server_version: version } = (await pool.query('SHOW server_version')).rows[0];
  console.log(`Node ${process.version}, ${availableParallelism()} cores, PostgreSQL ${version}.`);
  await until('Redis to confirm', () => cache.invalidate({ tags: ['ready'] }));
  const chosen = process.argv.slice(2);
  for (const [name, section] of Object.entries({ latency: latencies, drain: drains, journal })) {
    if (chosen.length === 0 || chosen.includes(name)) await section();
  }
} finally {
  for (const reader of readers) reader.disconnect();
  await writer.close();
  await Promise.all([cache.close(), pool.end(), pooled.end(), ...readers.map((reader) => once(reader, 'exit'))]);
  await Promise.all([pooler.stop(), postgres.stop(), redis.stop()]);
}
