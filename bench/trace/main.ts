// Times the whole `safehit trace` process on real and made-up traces, then reads 50 million requests in bounded memory.
import { spawnSync } from 'node:child_process';
import { appendFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { formatBytes, formatCount, formatPercent, textTable } from '../../src/tools/report/index.js';
import type { Analysis } from '../../src/tools/trace/analysis.js';
import { median } from '../harness/index.js';

const TRACES = '../shared/traces';
const ROUNDS = 3;
const MILLION = 1_000_000;
/** Million requests a second, on a key per line. */
const JOBS = [
  { name: 'lru', flags: ['--policy', 'lru', '--capacity', '10k'], target: 4 },
  { name: 'default', flags: ['--policy', 'default', '--capacity', '10k'], target: 4 },
  { name: 'curve', flags: ['--policy', 'lru', '--unit', 'entries'], target: 3 },
];
const REPORT_PEAK = 'data:text/javascript,process.on("exit",()=>console.error(process.resourceUsage().maxRSS))';

const folder = mkdtempSync(join(tmpdir(), 'safehit-bench-'));

function run(
  file: string,
  flags: string[],
  nodeFlags: string[] = [],
): { analysis: Analysis; seconds: number; stderr: string } {
  const args = [...nodeFlags, 'dist/esm/tools/cli/main.js', 'trace', file, '--json', ...flags];
  const start = performance.now();
  const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  const seconds = (performance.now() - start) / 1000;
  if (status !== 0) throw new Error(stderr);
  return { analysis: JSON.parse(stdout), seconds, stderr };
}

/** Writes requests for keys below `range`, the small ones far more often. */
function madeUp(
  name: string,
  millions: number,
  range: number,
  line: (key: number, index: number) => string,
  header = '',
): string {
  const path = join(folder, name);
  writeFileSync(path, header);
  let state = 1;
  for (let start = 0; start < millions * MILLION; start += MILLION / 10) {
    let text = '';
    for (let index = start; index < start + MILLION / 10; index++) {
      state = (state * 48271) % 2147483647;
      text += `${line(Math.floor(range ** (state / 2147483647)), index)}\n`;
    }
    appendFileSync(path, text);
  }
  return path;
}

function unzipped(name: string): string {
  writeFileSync(join(folder, name), gunzipSync(readFileSync(`${TRACES}/${name}.gz`)));
  return join(folder, name);
}

function speeds(): void {
  const size = (key: number): number => 100 + ((key * 7919) % 9000);
  const withTargets = [
    ...['orm-busy.txt', 'scarab-recs.txt', 'p3.txt'].map(unzipped),
    `${TRACES}/scarab-recs.txt.gz`,
    madeUp('urls.txt', 2, MILLION, (key) => `/catalogue/products/${key}/reviews?page=1`),
  ];
  const others = [
    madeUp('table.csv', 2, MILLION, (key, index) => `${index >> 8},user:${key},${size(key)}`, 'time,key,size\n'),
    madeUp('objects.jsonl', 1, MILLION, (key) => JSON.stringify({ key: `user:${key}`, size: size(key) })),
  ];
  const rows = [...withTargets, ...others].map((file) => {
    const rounds = Array.from({ length: ROUNDS }, () => JOBS.map(({ flags }) => run(file, flags)));
    const { requests } = rounds[0][0].analysis;
    const cells = JOBS.map(({ target }, job) => {
      const rate = requests / MILLION / median(rounds.map((round) => round[job].seconds));
      return `${rate.toFixed(1)}${withTargets.includes(file) && rate < target ? ' MISSED' : ''}`;
    });
    return [file.split('/').at(-1) as string, formatCount(requests), ...cells];
  });
  const oneKey = join(folder, 'one.txt');
  writeFileSync(oneKey, 'a\n');
  const startUp = median(Array.from({ length: ROUNDS }, () => run(oneKey, JOBS[0].flags).seconds));
  console.log(
    `Million requests a second, whole process, medians of ${ROUNDS}. Starting up takes ${Math.round(startUp * 1000)} ms.`,
  );
  console.log(
    textTable({
      columns: ['trace', 'requests', ...JOBS.map(({ name, target }) => `${name} (target ${target})`)],
      rows,
    }),
  );
}

function boundedMemory(): void {
  const file = madeUp('long.txt', 50, 20 * MILLION, String);
  const rows = ['2GB', '512MB', '64MB'].map((limit) => {
    const flags = ['--memory', limit, '--policy', 'lru', '--capacity', '100k'];
    const { analysis, seconds, stderr } = run(file, flags, ['--import', REPORT_PEAK]);
    const peak = Number(stderr.trimEnd().split('\n').at(-1)) * 1024;
    const { sampleRate = 1, distinctKeys, results } = analysis;
    return [
      limit,
      formatBytes(peak),
      seconds.toFixed(1),
      1 / sampleRate,
      formatCount(distinctKeys),
      formatPercent(results[0].hitRatio, 2),
    ];
  });
  console.log('\n50 million requests, LRU with 100,000 entries.');
  console.log(
    textTable({ columns: ['--memory', 'peak resident', 'seconds', '1 key in', 'distinct keys', 'hit ratio'], rows }),
  );
}

const [only] = process.argv.slice(2);
try {
  if (only !== 'memory') speeds();
  if (only !== 'speed') boundedMemory();
} finally {
  rmSync(folder, { recursive: true });
}
