// Replays the reference workload through `safehit lab` and compares every figure with the reference simulator's.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { textTable } from '../../src/tools/report/index.js';

type Figures = Record<string, number>;

const LAB = '../shared/lab';

function replay(): { configId: string; metrics: Figures }[] {
  const folder = mkdtempSync(join(tmpdir(), 'safehit-lab-'));
  const out = join(folder, 'report.json');
  try {
    const flags = ['--manifest', `${LAB}/cache-workload.json`, '--out', out, '--self-test'];
    execFileSync(process.execPath, ['dist/esm/tools/cli/main.js', 'lab', ...flags], { stdio: 'inherit' });
    return JSON.parse(readFileSync(out, 'utf8')).results;
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const expected: Record<string, Figures> = JSON.parse(readFileSync(`${LAB}/expected.json`, 'utf8'));
const results = replay();
const figures = Object.entries(expected).flatMap(([config, own]) => {
  const measured = results.find(({ configId }) => configId === config)?.metrics;
  return Object.entries(own).map(([name, value]) => [config, name, String(measured?.[name]), String(value)]);
});
const missed = figures.filter(([, , measured, value]) => measured !== value);

if (missed.length > 0) console.log(textTable({ columns: ['Config', 'Figure', 'Measured', 'Expected'], rows: missed }));
console.log(`${figures.length - missed.length} of ${figures.length} reference figures reproduced exactly.`);
process.exitCode = figures.length > 0 && missed.length === 0 ? 0 : 1;
