// Users, posts and comments in 50 tenants, read and written through Drizzle.
import { desc, eq, relations } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { integer, pgTable, serial, text } from 'drizzle-orm/pg-core';
import type pg from 'pg';

export const ROWS = 2000;
const TENANTS = 50;

export const SCHEMA = `
  CREATE TABLE users (id int PRIMARY KEY, name text);
  CREATE TABLE posts (id int PRIMARY KEY, tenant int, author int, title text);
  CREATE TABLE comments (id serial PRIMARY KEY, post int, author int, body text);
  INSERT INTO users SELECT i, 'user ' || i FROM generate_series(0, ${ROWS - 1}) i;
  INSERT INTO posts SELECT i, i % ${TENANTS}, (i + ${TENANTS} * (i % 7)) % ${ROWS}, 'post ' || i FROM generate_series(0, ${ROWS - 1}) i;
  INSERT INTO comments (post, author, body)
    SELECT i % ${ROWS}, (i + ${TENANTS} * (i % 37)) % ${ROWS}, 'comment' FROM generate_series(0, ${5 * ROWS - 1}) i;
  CREATE INDEX ON posts (tenant); CREATE INDEX ON posts (author); CREATE INDEX ON comments (post); ANALYZE`;

const users = pgTable('users', { id: integer().primaryKey(), name: text() });
const posts = pgTable('posts', { id: integer().primaryKey(), tenant: integer(), author: integer(), title: text() });
const comments = pgTable('comments', { id: serial().primaryKey(), post: integer(), author: integer(), body: text() });
const schema = {
  users,
  posts,
  comments,
  ofPosts: relations(posts, ({ one, many }) => ({
    user: one(users, { fields: [posts.author], references: [users.id] }),
    comments: many(comments),
  })),
  ofComments: relations(comments, ({ one }) => ({
    parent: one(posts, { fields: [comments.post], references: [posts.id] }),
    user: one(users, { fields: [comments.author], references: [users.id] }),
  })),
};

export interface Operation {
  readonly tables: string[];
  /** Turns a random number from 0 to 1 into an id. */
  readonly pick: (random: number) => number;
  readonly run: (id: number) => PromiseLike<unknown>;
}

function zipf(size: number): Operation['pick'] {
  let total = 0;
  const bounds = Array.from({ length: size }, (_, rank) => (total += 1 / (rank + 1)));
  return (random) => bounds.findIndex((bound) => bound >= random * total);
}

export function operationsOn(pool: pg.Pool): { reads: Operation[]; writes: Operation[] } {
  const db = drizzle(pool, { schema });
  const [popular, any] = [zipf(ROWS), (random: number): number => Math.floor(random * ROWS)];
  return {
    reads: [
      { tables: ['users'], pick: popular, run: (id) => db.query.users.findFirst({ where: eq(users.id, id) }) },
      {
        tables: ['posts', 'comments', 'users'],
        pick: popular,
        run: (id) =>
          db.query.posts.findFirst({
            where: eq(posts.id, id),
            with: { user: true, comments: { with: { user: true } } },
          }),
      },
      {
        tables: ['posts', 'users'],
        pick: zipf(TENANTS),
        run: (id) =>
          db.query.posts.findMany({
            where: eq(posts.tenant, id),
            orderBy: desc(posts.id),
            limit: 20,
            with: { user: true },
          }),
      },
    ],
    writes: [
      {
        tables: ['comments'],
        pick: popular,
        run: (id) => db.insert(comments).values({ post: id, author: id, body: 'new' }),
      },
      { tables: ['posts'], pick: any, run: (id) => db.update(posts).set({ title: 'new' }).where(eq(posts.id, id)) },
      { tables: ['users'], pick: any, run: (id) => db.update(users).set({ name: 'new' }).where(eq(users.id, id)) },
    ],
  };
}
