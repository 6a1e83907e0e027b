// Replays every trace through the public API with the default policy. Names as arguments pick traces,
// and skip the targets over all cells.
import { scramble } from '../../src/core/model/hash.js';
import { POLICIES } from '../../src/core/policy/policies.js';
import { textTable } from '../../src/tools/report/table.js';
import { Belady } from '../../src/tools/trace/belady.js';
import { type Cell, readCells, readTrace, type Trace } from './data.js';
import { type Outcome, replay, replayPeer, simulate } from './replay.js';

/** In points. */
const TARGETS = { entries: 49, worstCell: -2, bytes: 32.8 };
/** A little below what is measured, in points, so that a regression shows before a target is missed. */
const FLOORS = { worstCell: -1.2, bytes: 35, computeSaved: 9 };
/** The reference has four decimals. */
const ROUNDING = 0.000_050_1;
const COST_TRACE = 'web07';
/** In requests. Traces up to this long also go through the cache under LRU, and through lru-cache. */
const SHORT_TRACE = 150_000;

interface Result {
  readonly cell: Cell;
  readonly ours: Outcome;
  readonly lru?: Outcome;
  readonly peer?: Outcome;
}

const failures: string[] = [];
const points = (ratio: number): string => (100 * ratio).toFixed(2);
const millions = (outcome?: Outcome): string => (outcome ? (outcome.requestsPerSecond / 1e6).toFixed(2) : '');
const mean = (values: number[]): number => values.reduce((sum, value) => sum + value) / values.length;

function checkEqual(cell: Cell, policy: string, hitRatio: number): void {
  if (Math.abs(hitRatio - cell.reference[policy]) <= ROUNDING) return;
  failures.push(`${policy} on ${cell.trace} at ${cell.limit}: ${hitRatio}, not ${cell.reference[policy]}`);
}

function checkAtLeast(what: string, ratio: number, ...bounds: number[]): void {
  console.log(`${what}: ${points(ratio)} (at least ${bounds.join('; regression below ')})`);
  if (!(100 * ratio >= Math.max(...bounds))) failures.push(`${what} is ${points(ratio)}`);
}

async function measure(trace: Trace, cell: Cell): Promise<Result> {
  const ours = await replay(trace, cell);
  if (cell.unit === 'entries') {
    const belady = () => new Belady(trace.keys, trace.distinctKeys);
    checkEqual(cell, 'lru', simulate(trace, cell, POLICIES.lru));
    checkEqual(cell, 'belady', simulate(trace, cell, belady));
    if (trace.keys.length > SHORT_TRACE) return { cell, ours };
  }
  const lru = await replay(trace, cell, { policy: 'lru' });
  checkEqual(cell, 'lru', lru.hitRatio);
  return { cell, ours, lru, peer: await replayPeer(trace, cell) };
}

function printResults(results: Result[]): void {
  const columns = ['Trace', 'Capacity', 'Default', 'LRU', 'Caffeine', 'Default M/s', 'LRU M/s', 'lru-cache M/s'];
  const rows = results.map(({ cell, ours, lru, peer }) => [
    cell.trace,
    `${cell.limit}${cell.unit === 'bytes' ? ' B' : ''}`,
    ...[ours.hitRatio, cell.reference.lru, cell.reference.caffeine].map(points),
    ...[ours, lru, peer].map(millions),
  ]);
  console.log(`Hit ratios in percent, and millions of requests a CPU second.\n${textTable({ columns, rows })}\n`);
  const logs = results.flatMap(({ ours, peer }) =>
    peer ? Math.log(ours.requestsPerSecond / peer.requestsPerSecond) : [],
  );
  if (logs.length === 0) return;
  console.log(`Requests a second against lru-cache, geometric mean: ${Math.exp(mean(logs)).toFixed(2)}x`);
}

/** No public trace has costs, so each key of a real one gets a fixed cost from 1 to 1,000 ms, even on a log scale. */
async function computeSaved(trace: Trace, cell: Cell, policy: 'default' | 'lru'): Promise<number> {
  const costOf = (key: number): number => 1000 ** ((scramble(key + 1) >>> 0) / 2 ** 32);
  let spent = 0;
  await replay(trace, cell, { policy, costOf, onLoad: (key) => (spent += costOf(key)) });
  return 1 - spent / trace.keys.reduce((sum, key) => sum + costOf(key), 0);
}

const cells = readCells();
const chosen = process.argv.slice(2);
const results: Result[] = [];
for (const name of chosen.length > 0 ? chosen : new Set(cells.map((cell) => cell.trace))) {
  const trace = readTrace(name);
  for (const cell of cells) if (cell.trace === name) results.push(await measure(trace, cell));
}
printResults(results);

if (chosen.length === 0) {
  const meanBy = (unit: Cell['unit']): number =>
    mean(results.filter(({ cell }) => cell.unit === unit).map(({ ours }) => ours.hitRatio));
  checkAtLeast('Mean by entries', meanBy('entries'), TARGETS.entries);
  checkAtLeast('Mean by bytes', meanBy('bytes'), TARGETS.bytes, FLOORS.bytes);
}
const worst = Math.min(...results.map(({ ours, cell }) => ours.hitRatio - cell.reference.lru));
checkAtLeast('Worst cell against LRU', worst, TARGETS.worstCell, FLOORS.worstCell);

const costTrace = readTrace(COST_TRACE);
const gains: number[] = [];
for (const cell of cells.filter(({ trace }) => trace === COST_TRACE)) {
  const ours = await computeSaved(costTrace, cell, 'default');
  const lru = await computeSaved(costTrace, cell, 'lru');
  console.log(
    `Compute saved on ${COST_TRACE} with synthetic costs at ${cell.limit}: ${points(ours)}, LRU ${points(lru)}`,
  );
  gains.push(ours - lru);
}
checkAtLeast('Compute saved over LRU', mean(gains), FLOORS.computeSaved);

for (const failure of failures) console.error(`FAILED: ${failure}`);
if (failures.length > 0) process.exitCode = 1;
else console.log("LRU and Belady's optimum equal the reference in every cell.");
