import { execFileSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { acme, times, withOrigin } from '../engine.fixture.js';
import { Lru } from '../policy/lru.js';

const docsOf = (count, from = 0, tenant = 'acme') => times(count, (i) => ({ tenant, id: from + i }));
const held = (docs, reads) => reads.filter((args) => docs.getIfFresh(args) !== undefined).length;

test('the default cache is bounded by bytes', async () => {
  const { docs, origin, cache } = withOrigin();
  origin.answer = ({ id }) => String(id).padEnd(1e6);
  for (const args of docsOf(100)) await docs.get(args);
  expect(cache.stats().entries).toBeLessThan(70);
  expect(cache.stats().bytes).toBeLessThanOrEqual(64 * 2 ** 20);
});

test('a value too large to keep is returned, and displaces nothing', async () => {
  const { docs, origin } = withOrigin({}, { maxBytes: '10KB' });
  await docs.get(acme);
  origin.answer = () => 'x'.repeat(20_000);
  const { value, notStored } = await docs.getDetailed({ ...acme, id: 2 });
  expect([value.length, notStored, docs.getIfFresh(acme)]).toEqual([20_000, { reason: 'too-large' }, 'v1']);
});

test('admission and eviction are counted apart', async () => {
  let open = true;
  const policy = (capacity) => Object.assign(new Lru(capacity), { admit: () => open });
  const { docs } = withOrigin({}, { maxEntries: 2, policy });
  await docs.getMany(docsOf(3));
  open = false;
  expect((await docs.getDetailed({ ...acme, id: 9 })).notStored).toEqual({ reason: 'not-admitted' });
  expect(docs.stats()).toMatchObject({ evictions: 1, admissionRejects: 1, entries: 2 });
});

describe.each(['default', 'lru'])('with the %s policy, dead entries go before live ones', (policy) => {
  const deaths = {
    expired: ({ clock }) => clock.advance('2s'),
    invalidated: ({ cache }) => cache.invalidate({ tags: ['doomed'] }),
  };
  test.each(Object.keys(deaths))('%s', async (death) => {
    const made = withOrigin({}, { maxEntries: 2000, policy });
    const { docs, origin } = made;
    await docs.getMany(docsOf(1000));
    origin.answer = (_args, ctx) => ctx.addTags(['doomed']) ?? ctx.setFreshness({ ttl: '1s' }) ?? 'doomed';
    await docs.getMany(docsOf(1000, 1000));
    await deaths[death](made);
    await docs.getMany(docsOf(1000, 2000));
    expect(held(docs, docsOf(1000))).toBe(1000);
    expect(docs.stats()).toMatchObject({ evictions: 0, reclaimed: 1000 });
  });
});

test('an idle cache frees what has died', async () => {
  const { docs, cache, clock } = withOrigin({ ttl: '1h' });
  await docs.getMany([...docsOf(10_000), ...docsOf(10, 0, 'other')]);
  await cache.invalidate({ tenant: 'acme' });
  await clock.advance('1m');
  expect(cache.stats().entries).toBe(10);
  await clock.advance('61m');
  expect(cache.stats()).toMatchObject({ entries: 0, bytes: 0 });
});

test('tenants that hold nothing are forgotten', async () => {
  const { docs, cache } = withOrigin({}, { maxEntries: 100 });
  for (let tenant = 0; tenant < 5000; tenant++) await docs.get({ tenant, id: 1 });
  expect(cache.stats().tenants).toBeLessThanOrEqual(100 + 1024);
});

test.each([{ maxEntries: 10 }, { maxBytes: 1000 }])(
  'a tenant over its quota of %j evicts its own cold entries',
  async (quota) => {
    const tenantQuota = (tenant) => (tenant === 'acme' ? quota : undefined);
    const { docs, cache } = withOrigin({ size: () => 100 }, { tenantQuota, maxEntries: 100, policy: 'lru' });
    await docs.getMany(docsOf(50, 0, 'other'));
    for (const args of docsOf(500)) await docs.getMany([acme, args]);
    expect(held(docs, docsOf(50, 0, 'other'))).toBe(50);
    expect(cache.tenantStats('acme')).toMatchObject({ entries: 10, bytes: 1000, evictions: 490, misses: 500 });
  },
);

/** Runs a program against the built package, with the collector exposed, and returns what it prints. */
function run(program) {
  const source = `import { createCache } from 'safehit';
    const heap = () => (gc(), gc(), process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers);
    ${program}`;
  return JSON.parse(
    execFileSync(process.execPath, ['--expose-gc', '--input-type=module', '-e', source], { timeout: 50_000 }),
  );
}

test.each([
  ['small rows', "{ tenant: 'acme', id: i }", "key: ['id']"],
  ['tagged rows', "{ tenant: 'acme', id: i }", "key: ['id'], tags: ({ id }) => ['a' + id, 'b']"],
  ['keys cut from longer strings', "{ tenant: 'acme', id: (i + 'x'.repeat(900)).slice(0, 30) }", "key: ['id']"],
  ['a tenant each', "{ tenant: 't' + i, id: 1 }", "key: ['id']"],
  [
    'two locales',
    "{ tenant: 'acme', id: 'd' + (i >> 1), locale: i & 1 }",
    "key: ['id', 'locale'], revisions: ({ id }) => id",
  ],
])('the byte estimate is within a quarter of the real heap: %s', (_what, args, options) => {
  const ratio = run(`const before = heap();
    const cache = createCache({ maxBytes: '32MB' });
    const docs = cache.define({ name: 'd', scope: 'tenant', ttl: '1h', ${options},
      load: ({ id }) => JSON.parse(JSON.stringify({ id, title: 'Title of document ' + id, open: true })) });
    for (let i = 0; i < 150000; i++) await docs.get(${args});
    console.log((heap() - before) / cache.stats().bytes);`);
  expect(ratio).toBeGreaterThan(0.8);
  expect(ratio).toBeLessThan(1.25);
});

test('a cache that is never closed keeps neither the process nor itself alive, and holds no request context', () => {
  const collected = run(`import { AsyncLocalStorage } from 'node:async_hooks';
    const request = new AsyncLocalStorage();
    const pause = () => new Promise((resolve) => setTimeout(resolve, 20));
    const gone = async (ref) => (await pause(), gc(), ref.deref() === undefined);
    let docs = createCache().define({ name: 'd', scope: 'public', key: [], ttl: '1h', load: () => ({}) });
    const hit = async (context) => {
      await request.run(context, async () => { for (let i = 0; i < 10; i++) await docs.get({}, { context }); });
      return new WeakRef(context);
    };
    const context = await gone(await hit({}));
    const value = new WeakRef(docs.getIfFresh({}));
    docs = undefined;
    console.log(JSON.stringify([context, await gone(value)]));`);
  expect(collected).toEqual([true, true]);
});

test('a background refresh does not keep the process alive', () => {
  const served = run(`let loads = 0;
    const docs = createCache().define({ name: 'd', scope: 'public', key: [], ttl: 0, staleWhileRevalidate: '1h',
      loadTimeout: '1h', load: () => (loads++ === 0 ? 1 : new Promise(() => {})) });
    console.log(JSON.stringify([await docs.get({}), await docs.get({}), loads]));`);
  expect(served).toEqual([1, 1, 2]);
});

test('an authority that hangs keeps the process alive only while a read waits', () => {
  const endings =
    run(`const define = (name, loadTimeout, asked = 0) => createCache().define({ name, scope: 'public', key: [],
      ttl: '1h', loadTimeout, load: () => 1, revisions: () => (asked++ === 0 ? 1 : new Promise(() => {})) });
    const code = (error) => error.code;
    console.log(JSON.stringify([await define('a', 50).get({}).catch(code), await define('b', '1h').get({}, { timeout: 20 }).catch(code)]));`);
  expect(endings).toEqual(['SAFEHIT_TIMEOUT', 'SAFEHIT_TIMEOUT']);
});
