// One process of a small document service. It reads through the cache, and writes through the outbox.

import { serve } from '@hono/node-server';
import { Hono } from 'hono';
import pg from 'pg';
import { createCache } from 'safehit';
import { openOutbox } from 'safehit/postgres';
import { redisStore } from 'safehit/redis';

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on('error', (error) => console.error(`PostgreSQL: ${error.message}`));
const { REDIS_URL: url = '', SAFEHIT_SECRET: secret } = process.env;
const cache = createCache({ store: redisStore({ url, secret }) });
const outbox = await openOutbox({ pool, cache });

const titles = cache.define({
  name: 'title',
  scope: 'public',
  key: ['id'],
  ttl: '1h',
  load: async ({ id }: { id: number }) => {
    const { rows } = await pool.query<{ title: string }>('SELECT title FROM documents WHERE id = $1', [id]);
    return rows[0]?.title ?? null;
  },
  // The table's trigger records this tag, so writes from outside the service invalidate too.
  tags: ({ id }) => [`document:${id}`],
});

const app = new Hono();

app.get('/documents/:id{[0-9]{1,9}}', async (c) => {
  const { value, outcome, layer } = await titles.getDetailed({ id: Number(c.req.param('id')) });
  return c.json({ title: value, outcome, layer }, value === null ? 404 : 200);
});

app.put('/documents/:id{[0-9]{1,9}}', async (c) => {
  const id = Number(c.req.param('id'));
  const title = await c.req.text();
  if (title === '') return c.json({ error: 'The body must be the title.' }, 400);
  const { outcome } = await outbox.transaction(async (tx) => {
    await tx.client.query('INSERT INTO documents VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET title = $2', [
      id,
      title,
    ]);
    tx.warm(titles, { id });
  });
  return c.json({ outcome }, outcome === 'confirmed' ? 200 : 202);
});

// The gap that the outbox closes: the process dies after the commit and before it can invalidate.
app.put('/documents/:id{[0-9]{1,9}}/then-crash', async (c) => {
  await pool.query('UPDATE documents SET title = $2 WHERE id = $1', [c.req.param('id'), await c.req.text()]);
  process.kill(process.pid, 'SIGKILL');
});

const server = serve({ fetch: app.fetch, hostname: '127.0.0.1', port: 0 }, ({ port }) => process.send?.(port));

process.once('disconnect', async () => {
  server.close();
  await outbox.close();
  await Promise.all([cache.close(), pool.end()]);
  process.exit();
});
