// Four processes on real Redis and PostgreSQL, under one fault after another. Linux only: the workers read /proc.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import pg from 'pg';
import { startPostgres } from '../servers/postgres.js';
import { startRedis } from '../servers/redis.js';
import { startRelay } from '../servers/redis-relay.js';

const ROWS = 5000;
const { values: flags } = parseArgs({
  options: { minutes: { type: 'string', default: '20' }, log: { type: 'string', default: 'redis' } },
});
const minutes = Number(flags.minutes);
if (!['redis', 'postgres'].includes(flags.log)) throw new Error('--log must be redis or postgres.');
if (!(minutes >= 2)) throw new Error('--minutes must be a number from 2 up.');

const [redis, postgres] = await Promise.all([startRedis(), startPostgres()]);
const client = new pg.Client(postgres.url);
await client.connect();
await client.query(`CREATE TABLE documents AS SELECT id, 0 AS version, now() AS changed, repeat('x', 500) AS body
  FROM generate_series(0, ${ROWS}) AS id; ALTER TABLE documents ADD PRIMARY KEY (id)`);
await client.end();
const floorsPath = join(redis.dir, 'floors');
writeFileSync(floorsPath, new Uint32Array(ROWS));

// Each process reaches the server of the log through a relay of its own.
const logServer = flags.log === 'redis' ? redis : postgres;
const relays = await Promise.all([0, 1, 2, 3].map(() => startRelay(logServer.port)));
const workers = relays.map(({ port }) => {
  const url = logServer.url.replace(`:${logServer.port}`, `:${port}`);
  const urls = flags.log === 'redis' ? { redisUrl: url } : { redisUrl: redis.url, logUrl: url };
  const settings = JSON.stringify({ ...urls, postgresUrl: postgres.url, floorsPath, rows: ROWS });
  return fork('test/soak/worker.mjs', [settings], { execArgv: ['--expose-gc'] });
});
process.on('exit', () => {
  for (const worker of workers) worker.kill('SIGKILL');
});
const answers = () =>
  Promise.all(
    workers.map(async (worker) => (await once(worker, 'message', { signal: AbortSignal.timeout(60_000) }))[0]),
  );
const ask = (message) => {
  for (const worker of workers) worker.send(message);
  return answers();
};
await answers();

const lasting = async (begin, end) => {
  await begin();
  await sleep(3000);
  await end();
};
const faults = [
  (i) =>
    lasting(
      () => workers[i].kill('SIGSTOP'),
      () => workers[i].kill('SIGCONT'),
    ),
  (i) => lasting(relays[i].partition, relays[i].heal),
  () =>
    lasting(
      () => redis.signal('SIGSTOP'),
      () => redis.signal('SIGCONT'),
    ),
  () => redis.command('FLUSHALL'),
  (i) => relays[i].drop(),
  () => lasting(() => redis.command('SAVE'), redis.restart),
  () => lasting(postgres.crash, postgres.start),
];

const samples = [];
const most = (reports, figure) => Math.max(...reports.map((report) => report[figure]));
const sum = (reports, figure) => reports.reduce((total, report) => total + report[figure], 0);
const startedAt = performance.now();
let round = 0;
for (; performance.now() - startedAt < minutes * 60_000; round++) {
  await faults[round % faults.length](round % workers.length);
  await sleep(7000);
  const reports = await ask('sample');
  samples.push(reports);
  const figures = ['heapMb', 'timers', 'listeners', 'files', 'stallMs'].map(
    (name) => `${name} ${most(reports, name).toFixed(1)}`,
  );
  console.log(
    `${((performance.now() - startedAt) / 60_000).toFixed(1)} min: ${sum(reports, 'reads')} reads, ${figures.join(', ')}`,
  );
}
const exits = workers.map((worker) => once(worker, 'exit'));
const last = await ask('stop');
const exited = await Promise.race([Promise.all(exits), sleep(10_000, [], { ref: false })]);
await Promise.all([redis.stop(), postgres.stop(), ...relays.map((relay) => relay.stop())]);

/** The worst process's median in the second quarter of the run, when memory has filled, and in the last. */
function drift(figure) {
  const quarter = Math.floor(samples.length / 4);
  const median = (part) => part.map((reports) => most(reports, figure)).sort((a, b) => a - b)[quarter >> 1];
  return [median(samples.slice(quarter, 2 * quarter)), median(samples.slice(-quarter))];
}
const flat = (figure, slack) => {
  const [early, late] = drift(figure);
  return [`${figure}: ${early.toFixed(1)}, then ${late.toFixed(1)}`, late <= early + slack];
};
const none = (figure) => [`${figure}: ${sum(last, figure)}`, sum(last, figure) === 0];
// The first period includes loading and compiling the program.
const stallMs = most(samples.slice(1).flat(), 'stallMs');
const checks = [
  [
    `${sum(last, 'reads')} reads, ${sum(last, 'hits')} hits, ${sum(last, 'writes')} confirmed writes, ${round} faults`,
    sum(last, 'writes') > 0 && sum(last, 'hits') > 0,
  ],
  ...['unsafe', 'hung', 'unhandled'].map(none),
  flat('heapMb', 4),
  flat('timers', 20),
  flat('listeners', 1),
  flat('files', 3),
  [`timers left after close: ${sum(last, 'timers')}`, sum(last, 'timers') === 0],
  [
    `processes that ended by themselves: ${exited.length}`,
    exited.filter(([code]) => code === 0).length === workers.length,
  ],
  [`longest stall: ${stallMs.toFixed(1)} ms`, stallMs <= 20],
];
console.log('\nReads that failed, per process:', ...last.map(({ failures }) => failures));
for (const [text, passed] of checks) console.log(`${passed ? 'ok    ' : 'FAILED'} ${text}`);
process.exit(checks.every(([, passed]) => passed) ? 0 : 1);
