// What safehit and its peers do under races and failures, as one Markdown table. It fails if safehit is unsafe.
import { fork } from 'node:child_process';
import { libraries } from './libraries.js';
import { type Observation, scenarios } from './scenarios.js';

const DEADLINE_MS = 180_000;

function columnOf(name: string): Promise<Observation[]> {
  return new Promise((resolve, reject) => {
    fork(new URL('column.ts', import.meta.url), [name], { timeout: DEADLINE_MS })
      .on('message', (cells) => resolve(cells as Observation[]))
      .on('close', () => reject(new Error(`${name} did not finish its scenarios.`)));
  });
}

const names = Object.keys(libraries);
const columns = await Promise.all(names.map(columnOf));
const printRow = (cells: string[]) => console.log(`| ${cells.join(' | ')} |`);

printRow(['Scenario', ...names]);
console.log(`|${'---|'.repeat(names.length + 1)}`);
for (const [row, { name }] of scenarios.entries()) printRow([name, ...columns.map((cells) => cells[row].text)]);
console.log(`
Each instance has its own memory and connections; the 1,000 reads are in a second process, and their count depends on timing.
BentoCache and cacheable use their bus, and async-cache-dedupe has no memory tier. An option is named where it mends the default.`);

const ours = columns[names.indexOf('safehit')];
const failed = scenarios.filter((_, row) => !ours[row].safe);
for (const { name } of failed) console.error(`safehit is unsafe: ${name}`);
if (failed.length > 0) process.exitCode = 1;
