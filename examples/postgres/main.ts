// Starts PostgreSQL, Redis and two processes of service.ts, and writes to them in four ways.
// With --stay (npm run example:postgres -- --stay) they keep running until Ctrl-C.
import assert from 'node:assert/strict';
import { type ChildProcess, fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import pg from 'pg';
import { schemaSql, triggerSql } from 'safehit/postgres';
import { startPostgres } from '../../test/servers/postgres.js';
import { startRedis, until } from '../../test/servers/redis.js';

interface Service {
  name: string;
  document: string;
}

const [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
const env = { ...process.env, DATABASE_URL: postgres.url, REDIS_URL: redis.url, SAFEHIT_SECRET: randomUUID() };
const database = new pg.Client(postgres.url).on('error', () => {});
const children: ChildProcess[] = [];

async function startService(name: string): Promise<Service> {
  const child = fork(new URL('./service.ts', import.meta.url), { env });
  children.push(child);
  const [port] = await once(child, 'message', { signal: AbortSignal.timeout(60_000) });
  return { name, document: `http://127.0.0.1:${port}/documents/1` };
}

async function read({ document }: Service): Promise<{ title: string; outcome: string; layer: string }> {
  return (await fetch(document)).json();
}

async function show(service: Service, expected: string): Promise<void> {
  const { title, outcome, layer } = await read(service);
  console.log(`   ${service.name} reads "${title}" (${outcome}, ${layer})`);
  assert.equal(title, expected);
}

function relayed(): Promise<void> {
  return until('the relay', async () => (await database.query('SELECT FROM safehit.outbox')).rowCount === 0);
}

try {
  await database.connect();
  await database.query(
    "CREATE TABLE documents (id int PRIMARY KEY, title text); INSERT INTO documents VALUES (1, 'Draft')",
  );
  await database.query(schemaSql);
  await database.query(triggerSql({ table: 'documents', tags: ['document:{id}'] }));
  const [a, b] = await Promise.all([startService('A'), startService('B')]);

  console.log('Both processes hold the document in memory.');
  for (const service of [a, b]) {
    await until('a hit', async () => (await read(service)).layer === 'memory');
    await show(service, 'Draft');
  }

  console.log('\n1. A writes through the transaction helper.');
  const written = await fetch(a.document, { method: 'PUT', body: 'Published' });
  console.log(`   A answers ${await written.text()}`);
  await show(b, 'Published');

  console.log('\n2. A transaction in plain SQL rolls back, and the entry stays.');
  await database.query("BEGIN; UPDATE documents SET title = 'Mistake'; ROLLBACK");
  await relayed();
  await show(b, 'Published');

  console.log('\n3. Another commits. The trigger records it, and a relay delivers it.');
  await database.query("UPDATE documents SET title = 'Corrected'");
  await relayed();
  await show(a, 'Corrected');
  await show(b, 'Corrected');

  console.log("\n4. A commits and is killed at once. B's relay delivers the invalidation.");
  await assert.rejects(fetch(`${a.document}/then-crash`, { method: 'PUT', body: 'Withdrawn' }));
  await relayed();
  await show(b, 'Withdrawn');

  if (process.argv.includes('--stay')) {
    const again = await startService('A');
    console.log(`\nTry:\n  curl -X PUT -d Hello ${again.document}\n  curl ${b.document}\n  psql ${postgres.url}`);
    await once(process, 'SIGINT');
  }
} finally {
  const running = children.filter((child) => child.connected);
  for (const child of running) child.disconnect();
  await Promise.all([database.end(), ...running.map((child) => once(child, 'exit'))]);
  await Promise.all([postgres.stop(), redis.stop()]);
}
