// Reads in bulk.
import { sleep } from '../clock.js';
import type { DefinitionCore } from '../core.js';
import { Batch } from '../load/batch.js';
import { checkCount, checkOptionNames } from '../model/check.js';
import type { Args } from '../model/schema.js';
import { invalidOption } from '../model/units.js';
import { checkGetOptions } from '../options/call.js';
import type { WarmOptions } from '../options/definition-options.js';
import { quickHit } from './hit.js';
import { Read, type ReadOptions } from './read.js';

export async function getMany(
  core: DefinitionCore,
  argsList: readonly Args[],
  options?: ReadOptions,
): Promise<unknown[]> {
  if (!Array.isArray(argsList)) throw invalidOption(`${core.name}.getMany: the first argument`, 'an array');
  if (options !== undefined) checkGetOptions(options);
  const { schema, loadMany } = core.contract;
  const values: unknown[] = new Array(argsList.length);
  const indexes: number[] = [];
  const reads: Read[] = [];
  // Every identity is checked before any load starts.
  for (let index = 0; index < argsList.length; index++) {
    const parts = schema.read(argsList[index]);
    values[index] = quickHit(core, parts, options, false);
    if (values[index] !== undefined) continue;
    schema.check(parts);
    indexes.push(index);
    reads.push(new Read(core, parts, options));
  }
  if (reads.length === 0) return values;
  const batch = loadMany && new Batch(core, reads.length);
  const loaded = await Promise.all(
    reads.map((read) => {
      read.batch = batch;
      return read.run();
    }),
  );
  for (const [i, index] of indexes.entries()) values[index] = loaded[i];
  return values;
}

/** What `warm` did. */
export interface WarmReport {
  loaded: number;
  /** Already there, in memory or in the store. */
  cached: number;
  failed: number;
  /** The first ten. */
  errors: unknown[];
}

export async function warm(
  core: DefinitionCore,
  argsList: Iterable<Args> | AsyncIterable<Args>,
  options: WarmOptions,
): Promise<WarmReport> {
  const where = `${core.name}.warm`;
  checkOptionNames(options, ['perSecond', 'concurrency', 'signal', 'context'], where);
  const intervalMs = 1000 / checkCount(options.perSecond ?? 100, `${where}: perSecond`);
  const concurrency = checkCount(options.concurrency ?? 8, `${where}: concurrency`);
  const { signal, context } = options;
  const { engine, contract } = core;
  const report: WarmReport = { loaded: 0, cached: 0, failed: 0, errors: [] };
  const running = new Set<Promise<unknown>>();
  let nextAt = engine.clock.now();
  for await (const args of argsList) {
    const parts = contract.schema.read(args);
    contract.schema.check(parts);
    if (running.size === concurrency) await Promise.race(running);
    const now = engine.clock.now();
    // Timers are coarse, so a late start may be made up for, but only by a millisecond or two.
    nextAt = Math.max(nextAt, now - 2);
    if (nextAt > now) await sleep(engine.clock, nextAt - now, signal);
    signal?.throwIfAborted();
    engine.checkOpen();
    const read = new Read(core, parts, { signal, context });
    const done: Promise<unknown> = read
      .run()
      .then(
        () => report[read.hit === undefined ? 'loaded' : 'cached']++,
        (error: unknown) => report.failed++ < 10 && report.errors.push(error),
      )
      .then(() => running.delete(done));
    running.add(done);
    if (read.hit?.outcome !== 'fresh') nextAt += intervalMs;
  }
  await Promise.all(running);
  signal?.throwIfAborted();
  return report;
}
