import { expect, test } from 'vitest';
import { acme, ending, httpError, testCache, times, withOrigin } from '../engine.fixture.js';

/** `pages` reads `docs` through its context. */
function withPages(inner = {}, outer = {}) {
  const made = withOrigin(inner);
  const load = async ({ tenant, id }, ctx) => `page of ${await ctx.get(made.docs, { tenant, id })}`;
  return { ...made, pages: made.define({ name: 'page', ttl: '1h', load, ...outer }) };
}

test.each([
  ['resource', ({ docs }) => docs.invalidate(acme)],
  ['definition', ({ docs }) => docs.invalidateAll()],
  ['tag', ({ cache }) => cache.invalidate({ tags: ['inner'] })],
])("the outer value goes with the inner one's %s, whether that was a load or a hit", async (_what, invalidate) => {
  const made = withPages({ tags: () => ['inner'] });
  for (const round of [1, 2]) {
    if (round === 2) await made.docs.get(acme);
    expect([await made.pages.get(acme), made.pages.getIfFresh(acme)]).toEqual(times(2, () => `page of v${round}`));
    await invalidate(made);
  }
  expect(made.pages.getIfFresh(acme)).toBeUndefined();
});

test('the outer value inherits revisions, through any number of levels', async () => {
  let generation = 1;
  const { pages, define } = withPages({ revisions: async () => generation });
  const site = define({ name: 'site', load: (args, ctx) => ctx.get(pages, args) });
  await site.get(acme);
  expect((await site.getDetailed(acme)).outcome).toBe('fresh');
  generation = 2;
  expect(await site.getDetailed(acme)).toMatchObject({ value: 'page of v2', reason: 'revision-changed' });
});

test("the outer value cannot outlive the inner one's freshness or stale windows", async () => {
  const { pages, docs, clock, fail } = withPages({ staleWhileRevalidate: '10s' }, { staleIfError: '1h' });
  await docs.get(acme);
  await clock.advance('40s');
  expect((await pages.getDetailed(acme)).freshForMs).toBe(20_000);
  await clock.advance('25s');
  fail(httpError(503));
  expect(await ending(pages.get(acme))).toBe(503);
});

test('what the inner loader declined, or failed at, is not stored inside the outer value', async () => {
  const { define, docs, origin, fail } = withOrigin();
  const pages = define({ name: 'page', load: (args, ctx) => ctx.get(docs, args).catch(() => 'a default') });
  origin.answer = (_args, ctx) => ctx.noStore() ?? 'volatile';
  expect(await pages.getDetailed(acme)).toMatchObject({
    value: 'volatile',
    notStored: { reason: 'nested-not-stored' },
  });
  fail(httpError(503));
  expect(await pages.getDetailed(acme)).toMatchObject({
    value: 'a default',
    notStored: { reason: 'nested-not-stored' },
  });
});

test('a read that begins while an inherited revision is being confirmed asks for itself', async () => {
  let generation = 1;
  const { pages, clock } = withPages({
    revisions: () => Promise.all([generation, clock.sleep(10)]).then(([seen]) => seen),
  });
  const first = pages.get(acme);
  await clock.advance(25);
  generation = 2;
  const second = pages.get(acme);
  await clock.advance(100);
  expect([await first, await second]).toEqual(['page of v1', 'page of v2']);
});

test("a soft invalidation allows the outer value no more than the inner one's window", async () => {
  const { pages, docs } = withPages({ ttl: '1h' }, { ttl: '1m', staleWhileRevalidate: '1h' });
  await pages.get(acme);
  await docs.invalidate(acme, { soft: true });
  expect(await pages.getDetailed(acme)).toMatchObject({ value: 'page of v2', reason: 'invalidated' });
});

test('a read begun after an invalidation does not get a "not found" from before it', async () => {
  const { pages, docs, origin, clock } = withPages();
  origin.answer = () => (origin.calls > 1 ? 'created' : clock.sleep(10).then(() => Promise.reject(httpError(404))));
  const before = ending(pages.get(acme));
  await docs.invalidate(acme);
  const after = ending(pages.get(acme));
  await clock.advance(10);
  expect([await before, await after]).toEqual([404, 'page of created']);
});

test("an inner origin's failures do not close the outer one", async () => {
  const { define, docs, fail } = withOrigin();
  const pages = define({ name: 'page', load: ({ id }, ctx) => (id < 10 ? ctx.get(docs, acme) : 'own') });
  fail(httpError(503));
  for (let id = 0; id < 10; id++) await ending(pages.get({ ...acme, id }));
  expect(await pages.get({ ...acme, id: 10 })).toBe('own');
});

test("nested reads keep to the tenant's quota, and finish after close", async () => {
  const { define, docs, origin, clock, cache } = withOrigin({}, { tenantQuota: { maxLoads: 2 } });
  origin.answer = () => clock.sleep(1);
  const all = (ctx) => Promise.all(times(50, (id) => ctx.get(docs, { ...acme, id })));
  const pages = define({ name: 'page', load: (_args, ctx) => clock.sleep(1).then(() => all(ctx)) });
  const read = pages.get(acme);
  await cache.close();
  await clock.advance(1);
  expect(origin.calls).toBeLessThanOrEqual(2);
  await clock.advance(100);
  expect(await read).toHaveLength(50);
});

test('a bypass reaches the nested reads', async () => {
  const { pages } = withPages();
  await pages.get(acme);
  expect([await pages.get(acme, { bypass: true }), await pages.get(acme)]).toEqual(['page of v2', 'page of v1']);
});

test.each([
  ['a narrower scope', { scope: 'principal' }, { ...acme, principal: 'u1' }],
  ['another tenant', {}, { ...acme, tenant: 'other' }],
  ['a definition whose authorize would be skipped', { authorize: () => true }, acme],
])('reading %s is an error', async (_what, inner, args) => {
  const { define, docs, origin } = withOrigin(inner);
  const pages = define({ name: 'page', authorize: () => true, load: (_args, ctx) => ctx.get(docs, args) });
  expect([await ending(pages.get(acme)), origin.calls]).toEqual(['SAFEHIT_NESTED_SCOPE', 0]);
});

test('a cycle is an error, also when two callers close it from both ends', async () => {
  const { define } = testCache();
  const nodes = define({
    load: async ({ tenant, id }, ctx) => ctx.get(nodes, { tenant, id: await (id < 2 ? 1 - id : id + 1) }),
  });
  const reads = [0, 1, 2].map((id) => ending(nodes.get({ ...acme, id })));
  expect(await Promise.all(reads)).toEqual(['SAFEHIT_NESTED_CYCLE', 'SAFEHIT_NESTED_CYCLE', 'SAFEHIT_NESTED_TOO_DEEP']);
});

test('loaders that read other definitions, or their own, cannot deadlock the limits', async () => {
  const { define, clock } = testCache({ tenantQuota: { maxLoads: 3 } });
  let working = 0;
  let most = 0;
  const tree = define({
    maxLoads: 2,
    load: async ({ tenant, id }, ctx) => {
      if (id < 16)
        return (await Promise.all([2 * id, 2 * id + 1].map((id) => ctx.get(tree, { tenant, id })))).reduce(
          (a, b) => a + b,
        );
      most = Math.max(most, ++working);
      await clock.sleep(1);
      return working-- && 1;
    },
  });
  const reads = Promise.all(times(8, (i) => tree.get({ ...acme, id: i + 1 })));
  await clock.advance(100);
  expect(await reads).toEqual([16, 8, 8, 4, 4, 4, 4, 2]);
  expect(most).toBeLessThanOrEqual(2);
});

test('a long chain is no cycle, and its limit is named as one', async () => {
  const { define } = testCache();
  const chain = define({
    load: async ({ tenant, id }, ctx) => (id === 0 ? 0 : 1 + (await ctx.get(chain, { tenant, id: id - 1 }))),
  });
  expect(await chain.get({ tenant: 'a', id: 1000 })).toBe(1000);
  await expect(chain.get({ tenant: 'b', id: 1001 })).rejects.toThrow(/more than 1000 deep, which is the limit/);
});
