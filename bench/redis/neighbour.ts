// Another process of the fleet. Sent an id, it reads that row a hundred times at once, and reports.
import { setTimeout as sleep } from 'node:timers/promises';
import { type Args, openSafehit, row } from './tiers.js';

export interface Report {
  loads: number;
  /** On the machine's monotonic clock, in milliseconds. */
  loadEndedAt: number;
  answeredAt: number;
}

const now = () => Number(process.hrtime.bigint()) / 1e6;
let loads = 0;
let loadEndedAt = 0;

async function load(args: Args): Promise<object> {
  loads++;
  await sleep(30);
  loadEndedAt = now();
  return row(args);
}

const { rows } = await openSafehit({ namespace: process.argv[2], capacity: 10_000, load });
await rows.invalidateAll();
process.on('disconnect', () => process.exit());
process.on('message', async (id: number) => {
  loads = 0;
  await Promise.all(Array.from({ length: 100 }, () => rows.get({ tenant: 'acme', id })));
  process.send?.({ loads, loadEndedAt, answeredAt: now() } satisfies Report);
});
process.send?.('ready');
