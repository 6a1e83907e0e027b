import { availableParallelism, cpus } from 'node:os';
import type { Figures, Measure } from './measure.js';
import { ContenderProcess, isContender, serveRounds } from './processes.js';
import { printMeasure } from './table.js';

export type { Contender, Measure, Round } from './measure.js';
export { median } from './table.js';
export { liveBytes, type TimingOptions, timeAsync, timeBatches, timeSync } from './timing.js';

export interface BenchmarkOptions {
  /** Runs once, in the parent: starts servers, puts their addresses in `process.env`, and returns what stops them. */
  readonly setUp?: () => Promise<() => unknown>;
}

async function collect(measure: Measure): Promise<Figures> {
  const { rounds = 5, warmUps = 2 } = measure;
  const contenders = Object.keys(measure.contenders).map((name) => new ContenderProcess(measure.name, name));
  const figures = new Map(contenders.map(({ name }) => [name, [] as number[]]));
  try {
    await Promise.all(contenders.map((contender) => contender.ready()));
    for (let round = -warmUps; round < rounds; round++) {
      for (const contender of round % 2 === 0 ? contenders : contenders.toReversed()) {
        const figure = await contender.round();
        if (round >= 0) figures.get(contender.name)?.push(figure);
      }
    }
    return figures;
  } finally {
    await Promise.all(contenders.map((contender) => contender.stop()));
  }
}

/**
 * Runs each contender in its own process, in interleaved rounds, and prints medians and ratios beside their targets.
 * Arguments select measures by a part of their name: `npm run bench -- memory "get hit"`.
 *
 * Each process runs the calling script again up to this call, so keep costly work inside a contender or `setUp`.
 * A missed target is printed and does not fail the run, since timings depend on the machine.
 *
 * @example
 * await runBenchmark([
 *   {
 *     name: 'parse',
 *     contenders: {
 *       safehit: async () => {
 *         const { parse } = await import('safehit');
 *         return timeSync((index) => parse(inputs[index % inputs.length]));
 *       },
 *       peer: () => timeSync((index) => JSON.parse(inputs[index % inputs.length])),
 *     },
 *     targets: { peer: 2 },
 *   },
 * ]);
 */
export async function runBenchmark(measures: readonly Measure[], options: BenchmarkOptions = {}): Promise<void> {
  if (isContender) return serveRounds(measures);

  const filters = process.argv.slice(2).map((filter) => filter.toLowerCase());
  const chosen = measures.filter(
    ({ name }) => filters.length === 0 || filters.some((filter) => name.toLowerCase().includes(filter)),
  );
  if (chosen.length === 0) {
    console.error(`No measure matches. Choose from:\n${measures.map(({ name }) => `  ${name}`).join('\n')}`);
    process.exit(2);
  }

  console.log(`Node ${process.version}, ${availableParallelism()} cores, ${cpus()[0]?.model}.`);
  console.log('Medians (and ranges) of interleaved rounds. A ratio above 1 favours the first row.');
  const tearDown = await options.setUp?.();
  try {
    const missed: string[] = [];
    for (const measure of chosen) missed.push(...printMeasure(measure, await collect(measure)));
    if (missed.length > 0) console.log(`\nTargets missed:\n${missed.map((line) => `  ${line}`).join('\n')}`);
  } finally {
    await tearDown?.();
  }
}
