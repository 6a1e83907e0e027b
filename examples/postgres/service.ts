// One process of a small multi-tenant service. It has no tag and no call to invalidate.
import { serve } from '@hono/node-server';
import { and, eq } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { integer, pgTable, text } from 'drizzle-orm/pg-core';
import { Hono } from 'hono';
import pg from 'pg';
import { createCache } from 'safehit';
import { postgresStore, trackPool } from 'safehit/postgres';

const users = pgTable('users', { id: integer().primaryKey(), name: text().notNull() });
const members = pgTable('members', { tenant: text().notNull(), member: integer().notNull() });
const posts = pgTable('posts', {
  id: integer().primaryKey().generatedByDefaultAsIdentity(),
  tenant: text().notNull(),
  author: integer().notNull(),
  status: text().notNull(),
  title: text().notNull(),
});

const { DATABASE_URL: url = '', SAFEHIT_SECRET: secret = '' } = process.env;
const cache = createCache({ store: postgresStore({ url, secret }) });
const pool = await trackPool(new pg.Pool({ connectionString: url }), { cache, tables: 'all' });
pool.on('error', (error) => console.error(`PostgreSQL: ${error.message}`));
const db = drizzle(pool);

const membership = cache.define({
  name: 'membership',
  scope: 'tenant',
  key: ['user'],
  ttl: '1h',
  load: async ({ tenant, user }: { tenant: string; user: number }) =>
    (await db.$count(members, and(eq(members.tenant, tenant), eq(members.member, user)))) > 0,
});

const post = cache.define({
  name: 'post',
  scope: 'tenant',
  key: ['id'],
  ttl: '1h',
  load: async ({ tenant, id }: { tenant: string; id: number }) => {
    const [found] = await db
      .select({ title: posts.title, author: users.name })
      .from(posts)
      .innerJoin(users, eq(users.id, posts.author))
      .where(and(eq(posts.tenant, tenant), eq(posts.id, id)));
    return found ?? null;
  },
});

const published = cache.define({
  name: 'published',
  scope: 'tenant',
  key: [],
  ttl: '1h',
  load: ({ tenant }: { tenant: string }) =>
    db
      .select({ title: posts.title })
      .from(posts)
      .where(and(eq(posts.tenant, tenant), eq(posts.status, 'published')))
      .orderBy(posts.id),
});

const app = new Hono<{ Variables: { user: number } }>();

app.use('/:tenant/*', async (c, next) => {
  // A real service takes the user from a session.
  const user = Number(c.req.header('x-user')) | 0;
  if (!(await membership.get({ tenant: c.req.param('tenant'), user }))) return c.json({ value: 'forbidden' }, 403);
  c.set('user', user);
  return next();
});

app.get('/:tenant/posts', async (c) => {
  const { value, outcome } = await published.getDetailed({ tenant: c.req.param('tenant') });
  return c.json({ value, outcome });
});

app.get('/:tenant/posts/:id{[0-9]{1,9}}', async (c) => {
  const { value, outcome } = await post.getDetailed({ tenant: c.req.param('tenant'), id: Number(c.req.param('id')) });
  return c.json({ value, outcome }, value === null ? 404 : 200);
});

app.post('/:tenant/posts', async (c) => {
  const row = { tenant: c.req.param('tenant'), author: c.get('user'), status: 'published', title: await c.req.text() };
  await db.insert(posts).values(row);
  return c.body(null, 201);
});

app.put('/:tenant/name', async (c) => {
  await db
    .update(users)
    .set({ name: await c.req.text() })
    .where(eq(users.id, c.get('user')));
  return c.body(null, 204);
});

const server = serve({ fetch: app.fetch, hostname: '127.0.0.1', port: 0 }, ({ port }) => process.send?.(port));
process.once('disconnect', async () => {
  server.close();
  await pool.end();
  await cache.close();
  process.exit();
});
