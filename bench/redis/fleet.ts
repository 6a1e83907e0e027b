import assert from 'node:assert/strict';
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Contender, median, timeBatches } from '../harness/index.js';
import { inLanes } from './hits.js';
import type { Report } from './neighbour.js';
import { type Args, openSafehit, rawClient, row } from './tiers.js';

const namespace = `fleet${process.pid}`;
const acme = (id: number): Args => ({ tenant: 'acme', id });
const open = (capacity = 10_000, load = async (args: Args) => row(args)) => openSafehit({ namespace, capacity, load });

async function startNeighbours(count: number): Promise<ChildProcess[]> {
  const children = Array.from({ length: count }, () => fork(new URL('neighbour.ts', import.meta.url), [namespace]));
  await Promise.all(children.map((child) => once(child, 'message')));
  return children;
}

/** One of four processes, and its confirmed invalidation. */
async function oneOfFour(): Promise<(id: number) => Promise<void>> {
  await startNeighbours(3);
  const { rows } = await open();
  await rows.get(acme(0));
  return async (id) => assert.equal((await rows.invalidate(acme(id))).acknowledged.length, 4);
}

async function medianMicroseconds(operation: (index: number) => Promise<unknown>): Promise<number> {
  const times: number[] = [];
  for (let index = 0; index < 1000; index++) {
    const start = performance.now();
    await operation(index);
    times.push((performance.now() - start) * 1000);
  }
  return median(times);
}

export const invalidationLatency: Contender = async () => {
  const invalidate = await oneOfFour();
  return () => medianMicroseconds(invalidate);
};

export const tenRoundTrips: Contender = async () => {
  const client = await rawClient();
  return async () => 10 * (await medianMicroseconds(() => client.get('absent')));
};

export const invalidationRate: Contender = async () => {
  const invalidate = await oneOfFour();
  const round = timeBatches((first, count) => inLanes(256, first, count, invalidate), { batch: 10_000 });
  return async () => 1e9 / (await round());
};

/** Milliseconds from the end of the one load until all 400 reads are answered. It fails if there is a second load. */
export const stampede: Contender = async () => {
  const children = await startNeighbours(4);
  let id = 0;
  return async () => {
    id++;
    const replies = children.map((child) => once(child, 'message'));
    for (const child of children) child.send(id);
    const reports = (await Promise.all(replies)).map(([report]) => report as Report);
    assert.deepEqual(reports.map(({ loads }) => loads).sort(), [0, 0, 0, 1]);
    const latest = (field: keyof Report) => Math.max(...reports.map((report) => report[field]));
    return latest('answeredAt') - latest('loadEndedAt');
  };
};

/** The share of 2,000 untouched entries that a new process hits, after a million other resources are invalidated. */
export const survivors: Contender = () => async () => {
  const untouched = Array.from({ length: 2000 }, (_, id) => acme(id));
  // Without memory, so that an entry which a timeout kept out of Redis is loaded again.
  const first = await open(0);
  const stored = async (args: Args) => (await first.rows.getDetailed(args)).layer === 'redis';
  await inLanes(16, 0, untouched.length, async (id) => {
    while (!(await stored(untouched[id])));
  });
  await inLanes(4096, untouched.length, 1_000_000, (id) => first.rows.invalidate(acme(id)));
  await first.cache.close();
  const client = await rawClient();
  const bytes = await client.memoryUsage(`safehit:${namespace}:{log:${namespace}}:tags`);
  console.log(`\nA million tags take ${Math.round(Number(bytes) / 2 ** 20)} MB in Redis.`);
  let loads = 0;
  const { rows } = await open(10_000, async (args) => row({ ...args, id: loads++ }));
  await rows.getMany(untouched);
  if (loads > 0) console.log('Misses by reason:', rows.stats().missReasons);
  return 100 * (1 - loads / untouched.length);
};

/** Microseconds of the server's CPU for each unit of `work`, which returns how many there were. */
async function serverCost(work: () => Promise<number>): Promise<number> {
  const client = await rawClient();
  const cpu = async () => {
    const times = (await client.info('cpu')).matchAll(/used_cpu_(?:sys|user):([\d.]+)/g);
    return [...times].reduce((sum, [, seconds]) => sum + Number(seconds) * 1e6, 0);
  };
  const before = await cpu();
  const units = await work();
  return ((await cpu()) - before) / units;
}

/** The members are caches in this process, each with connections of its own. */
export function serverCosts(members: number, of: 'idling' | 'invalidating'): Contender {
  return () => async () => {
    const fleet = [];
    for (let i = 0; i < members; i++) {
      fleet.push(await open());
      await fleet[i].rows.get(acme(0));
    }
    const [{ rows }] = fleet;
    await rows.invalidateAll();
    const cost = await serverCost(async () => {
      if (of === 'idling') return sleep(2000, 2 * members);
      for (let id = 0; id < 200; id++) await rows.invalidate(acme(id));
      return 200;
    });
    await Promise.all(fleet.map(({ cache }) => cache.close()));
    return cost;
  };
}
