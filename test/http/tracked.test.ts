// A page whose handler queries PostgreSQL through a tracked pool.
import { expect, test } from 'vitest';
import { until, useServers } from '../postgres/site.fixture.js';
import { trackedSite } from '../postgres/tracking.fixture.js';
import { MIDDLEWARE, SHARED, start } from './ways.fixture.js';

useServers();

test.each(MIDDLEWARE)('a page goes with the rows that its handler read, and with no others: %s', async (way) => {
  const { cache, pool } = await trackedSite();
  const page = async () => {
    const { rows } = await pool.query('SELECT name FROM users WHERE id = $1', [1]);
    return { headers: SHARED, body: rows[0].name };
  };
  const { ask } = await start(way, page, {}, cache);
  const isHit = async () => (await ask()).cacheStatus.includes('; hit');
  await until('the page to be stored', isHit);
  await pool.query("UPDATE users SET name = 'bob' WHERE id = 2");
  expect(await isHit()).toBe(true);
  await pool.query("UPDATE users SET name = 'ann' WHERE id = 1");
  expect((await ask()).text).toBe('ann');
});
