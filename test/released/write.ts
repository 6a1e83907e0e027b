// Writes one release's samples: `npx tsx test/released/write.ts FOLDER`, where FOLDER holds that release, built.
import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import pg from 'pg';
import { supportQuestions } from '../../src/adapters/ai/semantic/semantic.fixture.js';
import { ask, config, manifest, mutate } from '../../src/tools/lab/lab.fixture.js';
import { startPostgres } from '../servers/postgres.js';
import { startRedis, until } from '../servers/redis.js';
import { openApplication, VARIANTS } from './application.fixture.js';

const release = resolve(process.argv[2]);
const load = createRequire(join(release, 'package.json'));
const { version, bin } = load('./package.json');
const [core, http, ai, redis, postgres] = ['', '/http', '/ai', '/redis', '/postgres'].map((at) => load(`safehit${at}`));

const folder = join(dirname(fileURLToPath(import.meta.url)), version);
mkdirSync(folder); // Fails if it exists: samples are never written again.
const save = (name: string, content: unknown) =>
  writeFileSync(join(folder, name), typeof content === 'string' ? content : `${JSON.stringify(content, null, 1)}\n`);
const command = (line: string, input?: string) =>
  String(execFileSync(process.execPath, [join(release, bin.safehit), ...line.split(' ')], { cwd: folder, input }));

async function writeDatabase({ cache, tagged, plain }) {
  const server = await startPostgres({ fsync: 'off' });
  const pool = new pg.Pool({ connectionString: server.url });
  const outbox = await postgres.openOutbox({ pool, cache, relay: false });
  await pool.query("CREATE TABLE items (id text PRIMARY KEY, name text); INSERT INTO items VALUES ('1'), ('é 2')");
  await pool.query(postgres.triggerSql({ table: 'items', tags: ['item:{id}'], namespace: 'shop' }));
  const journal = outbox.journal({ name: 'themes', delay: '1h', sink() {} });
  await journal.write('blog', { theme: 'dark' }, { idempotencyKey: 'request-1' });
  await outbox.close();
  await pool.query("UPDATE items SET name = 'tea' WHERE id = '1'");
  const tags = [...tagged.tagsFor({ tenant: 'acme', id: 1 }), ...cache.tagsFor({ tenant: 'acme', principal: 'ada' })];
  await pool.query("SELECT safehit.invalidate($1, 'shop')", [[...tags, ...plain.tagsFor({ id: 9 })]]);
  await pool.end();
  const dump = String(execFileSync('pg_dump', ['--inserts', '--no-owner', server.url]));
  // Without psql's own commands and pg_dump's headings.
  save('postgres.sql', dump.replace(/^(\\.*|--( (Name|Data for|Dumped|PostgreSQL).*)?)?\n/gm, ''));
  await server.stop();
}

for (const [variant, options] of Object.entries(VARIANTS)) {
  const server = await startRedis();
  const app = openApplication({ core, http, ai }, redis.redisStore({ url: server.url, ...options }), 'release');
  await until('the cache to join', () => app.cache.invalidate({ tags: ['item:1'] }));
  for (const read of Object.values(app.reads)) await read();
  await app.plain.get({ id: 'invalidated' });
  await app.plain.invalidate({ id: 'invalidated' });
  if (variant === 'secret') await writeDatabase(app);
  await app.cache.close();
  const keys = {};
  for (const key of (await server.command<string[]>('KEYS', '*')).sort()) {
    const isHash = (await server.command('TYPE', key)) === 'hash';
    const content = await server.command<string[]>(isHash ? 'HGETALL' : 'GET', key);
    keys[key] = isHash
      ? Object.fromEntries(content.flatMap((it, at) => (at % 2 ? [] : [[it, content[at + 1]]])))
      : content;
  }
  save(`redis-${variant}.json`, keys);
  await server.stop();
}

save('calibration.json', await ai.calibrate(supportQuestions(600, 1), { budget: 0.05 }));

const traced = core.createCache({ policy: 'lru', maxEntries: 4 });
const recorder = core.recordTrace(traced);
const items = traced.define({ name: 'item', scope: 'tenant', key: ['id'], ttl: '1h', load: ({ id }) => `item ${id}` });
for (let at = 0; at < 40; at++) await items.get({ tenant: at % 5 ? 'acme' : 'globex', id: (at * at) % 7 });
save('trace.csv', recorder.stop());
save('trace-report.json', command('trace trace.csv --policy lru,belady --capacity 2,4 --json'));

const events = [ask(0, 'burst', { count: 2 }), ask(20, 'hit'), mutate(30, { generation: 2 }), ask(40, 'changed')];
const assertions = [{ id: 'two-loads', configId: 'safe', field: 'originCalls', equals: 2 }];
save('lab-manifest.json', manifest({ configs: [config()], events, assertions }));
command('lab --manifest lab-manifest.json --out lab-report.json --self-test');
