// Each workload checks, by counting loads, that it measured what it says: only hits, or only misses.
import { equal } from 'node:assert/strict';
import { type Contender, liveBytes, type Round, timeAsync, timeBatches, timeSync } from '../harness/index.js';
import { narrowArgs, plainRows, type Rows, uuidArgs, wideArgs, zipfOrder } from './data.js';
import type { Args, Library, Plan, Reader } from './library.js';

export interface Scenario extends Partial<Omit<Plan, 'loaders'>> {
  readonly rows?: Rows;
  /** Distinct keys. Default 10,000. */
  readonly keys?: number;
  /** Operations between two readings of the clock, for slow ones. */
  readonly batch?: number;
}

export type Workload = (library: Library) => Contender;

const TIMING = { time: 'cpu', ms: 100 } as const;
const ORDER_LENGTH = 2 ** 20;

class Caches {
  loads = 0;
  readonly keys: number;
  readonly argsOf: (key: number) => Args;
  private readonly readers: Reader[];

  constructor(open: (plan: Plan) => Reader[], scenario: Scenario) {
    const { rows = plainRows, keys = 10_000 } = scenario;
    const loaders = rows.map((row) => async (args: Args) => {
      this.loads++;
      return row(args);
    });
    this.keys = keys;
    this.argsOf = scenario.wideKey ? wideArgs : narrowArgs;
    this.readers = open({ capacity: 2 * keys, ...scenario, loaders });
  }

  /** The number of readers is a power of two: a division would add to every figure. */
  readerOf(key: number): Required<Reader> {
    return this.readers[key & (this.readers.length - 1)] as Required<Reader>;
  }

  get(key: number): Promise<unknown> {
    return this.readerOf(key).get(this.argsOf(key));
  }

  async readAll(): Promise<void> {
    for (let key = 0; key < this.keys; key++) await this.get(key);
  }

  withoutLoads(round: Round): Round {
    return async () => {
      const before = this.loads;
      const figure = await round();
      equal(this.loads, before, 'A read that should have hit was loaded.');
      return figure;
    };
  }
}

/** Fills the caches, then times what `time` returns. `keyAt` gives the key of each operation, in Zipf order. */
function onFull(scenario: Scenario, time: (caches: Caches, keyAt: (index: number) => number) => Round): Workload {
  return (library) => async () => {
    const caches = new Caches(await library(), scenario);
    await caches.readAll();
    const order = zipfOrder(caches.keys, ORDER_LENGTH);
    return caches.withoutLoads(time(caches, (index) => order[index & (ORDER_LENGTH - 1)]));
  };
}

export function hits(scenario: Scenario = {}): Workload {
  const timing = { ...TIMING, batch: scenario.batch ?? 5000 };
  return onFull(scenario, (caches, keyAt) => timeAsync((index) => caches.get(keyAt(index)), timing));
}

export function synchronousHits(): Workload {
  return onFull({}, (caches, keyAt) => {
    const read = (index: number): unknown => {
      const key = keyAt(index);
      const value = caches.readerOf(key).getIfFresh(narrowArgs(key));
      if (value === undefined) throw new Error('A read that should have hit found nothing.');
      return value;
    };
    return timeSync(read, { ...TIMING, batch: 5000 });
  });
}

/** One read in a hundred is preceded by the invalidation of a tag that no entry has, and that time is counted. */
export function hitsAmidInvalidations(scenario: Scenario): Workload {
  return onFull(scenario, (caches, keyAt) =>
    timeBatches(async (first, count) => {
      for (let index = first; index < first + count; index++) {
        const key = keyAt(index);
        if (index % 100 === 0) await caches.readerOf(key).invalidateTag(`other:${(index / 100) % 1000}`);
        await caches.get(key);
      }
    }, TIMING),
  );
}

/** The figure is per call, of `size` keys. */
export function manyHits(size: number): Workload {
  return onFull({ rows: plainRows.slice(0, 1) }, (caches, keyAt) => {
    const read = (call: number): Promise<unknown> => {
      const list: Args[] = [];
      for (let index = 0; index < size; index++) list.push(narrowArgs(keyAt(call * size + index)));
      return caches.readerOf(0).getMany(list);
    };
    return timeAsync(read, { ...TIMING, batch: 100 });
  });
}

/** Both fields are parsed anew for each call, untimed, as a request's would be: no hash of theirs is known yet. */
export function hitsWithNewStrings(): Workload {
  return (library) => async () => {
    const caches = new Caches(await library(), {});
    const requests = Array.from({ length: caches.keys }, (_, key) => JSON.stringify(uuidArgs(key)));
    for (const [key, request] of requests.entries()) await caches.readerOf(key).get(JSON.parse(request));
    const order = zipfOrder(caches.keys, ORDER_LENGTH);
    const batch = 2048;
    const parsed: Args[] = [];
    const prepare = (first: number): void => {
      for (let index = 0; index < batch; index++) {
        parsed[index] = JSON.parse(requests[order[(first + index) % ORDER_LENGTH]]);
      }
    };
    const read = (index: number) => caches.readerOf(order[index % ORDER_LENGTH]).get(parsed[index % batch]);
    return caches.withoutLoads(timeAsync(read, { ...TIMING, batch, prepare }));
  };
}

/** Every key is new and the cache is full. The loader's own time, to build the value, is counted for all. */
export function misses(scenario: Scenario = {}): Workload {
  return (library) => async () => {
    const { keys = 10_000, batch = 1000 } = scenario;
    const caches = new Caches(await library(), { ...scenario, capacity: keys });
    await caches.readAll();
    let next = keys;
    const round = timeAsync(() => caches.get(next++), { ...TIMING, batch });
    return async () => {
      const figure = await round();
      equal(caches.loads, next, 'A read that should have missed was not loaded.');
      return figure;
    };
  };
}

/** Heap and array buffers per entry of a full cache, after every entry has been hit. Values are small integers. */
export function heapPerEntry(scenario: Scenario = {}): Workload {
  return (library) => async () => {
    const open = await library();
    const keys = 100_000;
    const full = { ...scenario, keys, capacity: keys, rows: plainRows.map((_, index) => () => index + 1) };
    const before = liveBytes();
    const caches = new Caches(open, full);
    await caches.readAll();
    return caches.withoutLoads(async () => {
      await caches.readAll();
      return (liveBytes() - before) / keys;
    });
  };
}
