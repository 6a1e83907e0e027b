// A writer for the crash test. It takes ids from its parent, writes each once, and says what it was told.
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { createCache } from 'safehit';
import { openOutbox } from 'safehit/postgres';
import { redisStore } from 'safehit/redis';

const { DATABASE_URL, REDIS_URL, SAFEHIT_SECRET } = process.env;
const pool = new pg.Pool({ connectionString: DATABASE_URL }).on('error', () => {});
const cache = createCache({ memory: false, store: redisStore({ url: REDIS_URL, secret: SAFEHIT_SECRET }) });
const outbox = await openOutbox({ pool, cache, relay: false, onError: () => {} });
const journal = outbox.journal({
  name: 'rows',
  timeout: '1s',
  sink: ({ key, value }) => pool.query('UPDATE plain SET version = $2 WHERE id = $1', [key, value]),
});
const UPDATE = 'UPDATE plain SET version = 1 WHERE id = $1';

const ways = [
  (id) =>
    outbox.transaction(async (tx) => {
      await tx.client.query(UPDATE, [id]);
      tx.invalidate({ tags: [`row:${id}`] });
    }),
  (id) => pool.query('UPDATE triggered SET version = 1 WHERE id = $1', [id]),
  (id) => journal.write(String(id), 1),
  async (id) => {
    const client = await pool.connect();
    if (client.listenerCount('error') === 0) client.on('error', () => {});
    try {
      await client.query('BEGIN');
      await outbox.record(client, [`row:${id}`]);
      await client.query(UPDATE, [id]);
      await client.query('COMMIT');
      client.release();
    } catch (error) {
      client.release(true);
      throw error;
    }
  },
];

process.on('disconnect', () => process.exit());
process.on('message', async (id) => {
  try {
    process.send({ id, outcome: (await ways[id % ways.length](id))?.outcome ?? 'committed' });
  } catch (error) {
    await sleep(200);
    const unsure = id % 2 === 1 || error.code === 'SAFEHIT_COMMIT_UNKNOWN';
    process.send({ id, outcome: unsure ? 'unknown' : 'rolled back' });
  }
});
process.send('ready');
