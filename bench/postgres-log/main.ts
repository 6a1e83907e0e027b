// The log in PostgreSQL, on a server with durable settings. The server's CPU time comes from /proc, so Linux only.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { startPostgres } from '../../test/servers/postgres.js';
import { startPooler } from '../../test/servers/postgres-pooler.js';
import { type Contender, type Measure, median, runBenchmark, timeAsync } from '../harness/index.js';
import { openMember } from './member.js';

const NEIGHBOURS = 3;
const namespace = `fleet${process.pid}`;
const direct = (): string => process.env.LOG_URL as string;
const pooled = (): string => process.env.POOLED_LOG_URL as string;

type Invalidate = () => Promise<void>;

/** One member here, and the others spread over three processes. Each call invalidates a new row. */
async function startFleet(members: number, url = direct()): Promise<Invalidate> {
  const args = [url, namespace, `${(members - 1) / NEIGHBOURS}`];
  const children = Array.from({ length: NEIGHBOURS }, () => fork(new URL('neighbour.ts', import.meta.url), args));
  await Promise.all(children.map((child) => once(child, 'message')));
  const { rows } = await openMember(url, namespace);
  // The first invalidation of an epoch waits for a lease.
  await rows.invalidate({ id: 0 });
  let id = 0;
  return async () => assert.equal((await rows.invalidate({ id: ++id })).acknowledged.length, members);
}

/** Repeats `operation` in `lanes` loops for a second, and answers how often it ran. */
async function repeat(operation: Invalidate, lanes = 1): Promise<number> {
  const endsAt = performance.now() + 1000;
  let count = 0;
  const lane = async (): Promise<void> => {
    for (; performance.now() < endsAt; count++) await operation();
  };
  await Promise.all(Array.from({ length: lanes }, lane));
  return count;
}

const hits =
  (url: () => string | undefined): Contender =>
  async () => {
    const { rows } = await openMember(url(), namespace);
    return timeAsync(() => rows.get({ id: 0 }));
  };

const latency =
  (members: number, url = direct): Contender =>
  async () => {
    const invalidate = await startFleet(members, url());
    return async () => {
      const times: number[] = [];
      await repeat(async () => {
        const start = performance.now();
        await invalidate();
        times.push(performance.now() - start);
      });
      return median(times);
    };
  };

const rate =
  (members: number): Contender =>
  async () => {
    const invalidate = await startFleet(members);
    return async () => {
      const start = performance.now();
      return (1000 * (await repeat(invalidate, 1024))) / (performance.now() - start);
    };
  };

/** Microseconds of CPU that the server's processes have used, those that have ended included. */
function serverCpu(): number {
  const postmaster = process.env.POSTMASTER as string;
  const read = (pid: string, file: string): string => {
    try {
      return readFileSync(`/proc/${pid}/${file}`, 'latin1');
    } catch {
      return '0';
    }
  };
  const living = [postmaster, ...read(postmaster, `task/${postmaster}/children`).trim().split(' ')];
  const [user, system] = read(postmaster, 'stat').split(' ').slice(15, 17).map(Number);
  return living.reduce(
    (sum, pid) => sum + Number.parseInt(read(pid, 'schedstat'), 10) / 1000,
    (user + system) * 10_000,
  );
}

async function walBytes(): Promise<number> {
  const client = new pg.Client(direct());
  await client.connect();
  const { rows } = await client
    .query("SELECT pg_current_wal_insert_lsn() - '0/0' AS bytes")
    .finally(() => client.end());
  return Number(rows[0].bytes);
}

/** How much `meter` rises for each idle member and second, or for each invalidation. */
const cost =
  (members: number, of: 'idling' | 'invalidating', meter: () => number | Promise<number>): Contender =>
  async () => {
    const invalidate = await startFleet(members);
    return async () => {
      const before = await meter();
      // Connections are replaced every 10 s, which is part of the cost.
      const units = of === 'idling' ? await sleep(10_000, 10 * members) : await repeat(invalidate);
      return ((await meter()) - before) / units;
    };
  };

/** A fleet's idle members would weigh on another's figures, so each is a measure of its own. */
const alone = (name: string, unit: string, contender: Contender, rest: Partial<Measure> = {}): Measure => ({
  name,
  unit,
  rounds: 3,
  warmUps: 1,
  contenders: { safehit: contender },
  ...rest,
});

await runBenchmark(
  [
    {
      name: 'memory hit',
      contenders: { postgresStore: hits(direct), 'no store': hits(() => undefined) },
      targets: { 'no store': 0.9 },
    },
    alone('invalidate, median, 4 members', 'ms', latency(4), { limit: 5 }),
    alone('invalidate, median, 40 members', 'ms', latency(40)),
    alone('invalidate, median, 4 members behind transaction pooling', 'ms', latency(4, pooled)),
    ...[4, 40].flatMap((members) => [
      alone(`invalidations, 1,024 at once, ${members} members`, 'a second', rate(members), {
        higherIsBetter: true,
        limit: 10_000,
      }),
      alone(`server CPU for one invalidation, ${members} members`, 'µs', cost(members, 'invalidating', serverCpu)),
    ]),
    alone('server CPU for an idle member, of 40', 'µs a second', cost(40, 'idling', serverCpu), {
      rounds: 1,
      warmUps: 0,
    }),
    alone('WAL for one invalidation, 4 members', 'bytes', cost(4, 'invalidating', walBytes)),
  ],
  {
    async setUp() {
      const postgres = await startPostgres({ max_connections: 200 });
      const pooler = await startPooler(postgres);
      Object.assign(process.env, { LOG_URL: postgres.url, POOLED_LOG_URL: pooler.url, POSTMASTER: postgres.pid() });
      return () => pooler.stop().then(postgres.stop);
    },
  },
);
