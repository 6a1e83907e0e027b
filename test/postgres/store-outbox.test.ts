// An outbox row is deleted only by a process whose invalidations reach the log that the caches follow.
import { expect, test } from 'vitest';
import { movingStore } from '../../src/adapters/postgres/index.js';
import { holdsLog } from '../../src/adapters/postgres/store/schema.js';
import { Strain } from '../../src/adapters/postgres/store/strain.js';
import { cached, newSite, onRedis, until, useServers } from './site.fixture.js';
import { onPostgres } from './store.fixture.js';

useServers();

async function newFleet() {
  const site = await newSite();
  const namespace = site.database;
  const stores = { Redis: () => onRedis().store, PostgreSQL: () => onPostgres(site.url).store };
  const open = (store, relay = false) => site.app({ namespace, store }, { relay });
  const moving = (follow) => movingStore({ from: stores.Redis(), to: stores.PostgreSQL(), follow });
  const owner = async () => (await site.pool.query('SELECT fingerprint FROM safehit.fleets')).rows[0]?.fingerprint;
  return { site, namespace, stores, open, moving, owner };
}

const mismatch = (log: string) => ({
  code: 'SAFEHIT_FLEET_MISMATCH',
  message: expect.stringContaining(`keep their log in ${log}`),
});

test.for([
  ['Redis', 'PostgreSQL'],
  ['PostgreSQL', 'Redis'],
])('the outbox of caches on %s is closed to one on %s', async ([first, second]) => {
  const { stores, open } = await newFleet();
  await open(stores[first]());
  await expect(open(stores[second]())).rejects.toMatchObject(mismatch(first));
});

test('a process on Redis cannot take the outbox of caches that only read', async () => {
  const { site, namespace, stores, open, owner } = await newFleet();
  await cached(site.reader({ namespace, store: stores.PostgreSQL() }).documents, { id: 1 });
  await expect(open(stores.Redis())).rejects.toMatchObject(mismatch('PostgreSQL'));
  expect(await owner()).toBeUndefined();
});

test('a move hands the outbox over in its second deploy, and back', async () => {
  const { site, namespace, stores, open, moving, owner } = await newFleet();
  const forgotten = await open(stores.Redis());
  const released = await owner();
  await open(moving('from'));
  expect(await owner()).toBe(released);

  await open(moving('to'));
  await site.pool.query('SELECT safehit.invalidate($1, $2)', [['document:1'], namespace]);
  await expect(forgotten.outbox.flush()).rejects.toMatchObject(mismatch('PostgreSQL'));
  expect(await site.count('safehit.outbox')).toBe(1);
  await open(stores.PostgreSQL());

  await open(moving('from'));
  expect(await owner()).toBe(released);
});

test('a role that may not use the log is not stopped by it', async () => {
  const { site, namespace, stores } = await newFleet();
  await cached(site.reader({ namespace, store: stores.PostgreSQL() }).documents, { id: 1 });
  const client = await site.session();
  await client.query('CREATE ROLE outsider; SET ROLE outsider');
  await until('the log to be seen', () => holdsLog(site.pool, namespace));
  expect(await holdsLog(client, namespace)).toBe(false);
});

test('describe() names the servers of the store', async () => {
  const site = await newSite();
  const text = (options) => site.reader(onPostgres(site.url, options)).cache.describe();
  expect(text({})).toMatch(/layers +memory; origin\n.*without PostgreSQL reads go to the origin, \d+ at a time$/s);
  expect(text({ values: onRedis().store })).toMatch(/memory; redis; origin\n.*without Redis each process loads/s);
});

test('a server that has moved further away does not count as busy for good', () => {
  let now = 0;
  const strain = new Strain({ now: () => now } as never);
  const shareAfter = (ms: number): number => {
    for (const end = now + ms; now < end; now += 500) strain.noteRenewal(150);
    return strain.loadShare;
  };
  strain.noteRenewal(1);
  expect(shareAfter(10_000)).toBeLessThan(0.25);
  expect(shareAfter(300_000)).toBe(1);
});

test('a relay of the second deploy takes the outbox back from a process of the first that started late', async () => {
  const { stores, open, moving, owner } = await newFleet();
  await open(moving('to'), true);
  const moved = await owner();
  await open(moving('from'));
  await until('the outbox to be handed over again', async () => (await owner()) === moved);
  await open(stores.PostgreSQL());
});
