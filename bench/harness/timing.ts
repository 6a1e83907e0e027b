import type { Round } from './measure.js';

export interface TimingOptions {
  /** The length of a round. Default 150. */
  readonly ms?: number;
  /** Operations between two readings of the clock. Default 1,000. */
  readonly batch?: number;
  /** `'cpu'` counts this process's CPU time, its collector's threads included, and not its waits. Default `'wall'`. */
  readonly time?: 'wall' | 'cpu';
  /** Runs before each batch, untimed. */
  readonly prepare?: (first: number, count: number) => void;
}

function cpuMs(): number {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

/** A round that yields nanoseconds per operation. `run` performs `count` operations, numbered from `first`. */
export function timeBatches(run: (first: number, count: number) => unknown, options: TimingOptions = {}): Round {
  const { ms = 150, batch = 1000, time = 'wall', prepare } = options;
  const now = time === 'cpu' ? cpuMs : () => performance.now();
  let done = 0;
  return async () => {
    const doneBefore = done;
    let spent = 0;
    while (spent < ms) {
      prepare?.(done, batch);
      const start = now();
      await run(done, batch);
      spent += now() - start;
      done += batch;
    }
    return (spent * 1e6) / (done - doneBefore);
  };
}

/** Awaits one operation after another. Its number keeps rising across rounds. */
export function timeAsync(operation: (index: number) => unknown, options?: TimingOptions): Round {
  return timeBatches(async (first, count) => {
    for (let index = first; index < first + count; index++) await operation(index);
  }, options);
}

/** The same without `await`. Each result is kept, so that the compiler cannot drop the work. */
export function timeSync(operation: (index: number) => unknown, options?: TimingOptions): Round {
  const results: unknown[] = [undefined];
  return timeBatches((first, count) => {
    for (let index = first; index < first + count; index++) results[0] = operation(index);
  }, options);
}

/** The live heap and array buffers, after full collections. */
export function liveBytes(): number {
  if (globalThis.gc === undefined) throw new Error('liveBytes needs node --expose-gc.');
  globalThis.gc();
  globalThis.gc();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}
