import { expect, onTestFinished } from 'vitest';
import { describeTracking, trackPool } from '../../src/adapters/postgres/index.js';
import { createCache } from '../../src/index.js';
import { newSite, poolOn, until } from './site.fixture.js';

export const BLOG = `
  CREATE TABLE users (id int PRIMARY KEY, name text, email varchar(50) UNIQUE);
  CREATE TABLE posts (id int PRIMARY KEY, author int REFERENCES users, title text);
  INSERT INTO users SELECT i, 'user ' || i, i || '@example.com' FROM generate_series(1, 5) i;
  INSERT INTO posts SELECT i, i, 'post ' || i FROM generate_series(1, 3) i;`;

let definitions = 0;

/** One process's cache and tracked pool. */
export async function trackedApp(url: string, { cache: cacheOptions = {}, pool: poolOptions = {}, ...options } = {}) {
  const cache = createCache(cacheOptions);
  onTestFinished(() => cache.close());
  const errors = [];
  const pool = await trackPool(poolOn(url, poolOptions), {
    cache,
    tables: 'all',
    singleProcess: !('store' in cacheOptions),
    onError: (error) => errors.push(error),
    ...options,
  });
  const define = (load, more = {}) =>
    cache.define({ name: `d${++definitions}`, scope: 'public', key: ['id'], ttl: '1h', backoff: false, load, ...more });

  /** One cached value. */
  function value(load, more = {}) {
    const definition = define(load, more);
    const isCached = () => definition.getIfFresh({ id: 0 }) !== undefined;
    return {
      definition,
      isCached,
      get: () => definition.get({ id: 0 }),
      detailed: () => definition.getDetailed({ id: 0 }),
      fill: () => until('the value to be cached', async () => (await definition.get({ id: 0 })) && isCached()),
      gone: () => until('the value to go', async () => !isCached()),
    };
  }
  const query = (text: string, values?: unknown[]) => value(async () => (await pool.query(text, values)).rows);

  /** The cached answer outlasts each write in `keeps`, and is the database's new one after each in `changes`. */
  async function check(text: string, values: unknown[], { keeps = [], changes = [] }) {
    const cached = query(text, values);
    for (const write of keeps) {
      await cached.fill();
      await pool.query(write);
      expect(cached.isCached(), write).toBe(true);
    }
    for (const write of changes) {
      await cached.fill();
      const before = await cached.get();
      await pool.query(write);
      const { rows } = await pool.query(text, values);
      expect(rows, write).not.toEqual(before);
      expect(await cached.get(), write).toEqual(rows);
    }
  }
  return { cache, pool, errors, define, value, query, check, describe: () => describeTracking(pool) };
}

export async function trackedSite(schema = '', options = {}) {
  const site = await newSite();
  await site.pool.query(BLOG + schema);
  return { ...site, other: site.pool, ...(await trackedApp(site.url, options)) };
}
