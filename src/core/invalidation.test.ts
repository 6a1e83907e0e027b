import { describe, expect, test } from 'vitest';
import { definitionsOf } from './definitions.js';
import { acme, ending, httpError, times, withHeldLoads, withOrigin } from './engine.fixture.js';

const mine = { tenant: 'acme', principal: 'u1', id: 7, locale: 'en' };
const shape = { scope: 'principal', key: ['id', 'locale'], resource: ['id'], tags: ({ id }) => [`doc:${id}`] };
const ways = [
  ['resource', ({ docs }) => docs.invalidate({ tenant: 'acme', id: 7 })],
  ['definition', ({ docs }) => docs.invalidateAll()],
  ["a tenant's part of a definition", ({ docs }) => docs.invalidateAll({ tenant: 'acme' })],
  ['tag', ({ cache }) => cache.invalidate({ tags: ['doc:7'] })],
  ['tenant', ({ cache }) => cache.invalidate({ tenant: 'acme' })],
  ['principal', ({ cache }) => cache.invalidate({ tenant: 'acme', principal: 'u1' })],
  ['the tags of a resource', ({ cache, docs }) => cache.invalidate({ tags: docs.tagsFor({ tenant: 'acme', id: 7 }) })],
];

describe.each(ways)('invalidating by %s', (_way, invalidate) => {
  test('drops the entry, and later values are cached normally', async () => {
    const made = withOrigin(shape);
    await made.docs.get(mine);
    await invalidate(made);
    expect(made.docs.getIfFresh(mine)).toBeUndefined();
    expect(await made.docs.getDetailed(mine)).toMatchObject({ value: 'v2', reason: 'invalidated' });
    expect(await made.docs.get(mine)).toBe('v2');
  });

  test('covers a load in flight: it is not stored, and a later read does not join it', async () => {
    const made = withHeldLoads(shape);
    const { docs, loads } = made;
    const before = docs.getDetailed(mine);
    await invalidate(made);
    const after = docs.get(mine);
    loads[1].resolve('new');
    expect(await after).toBe('new');
    loads[0].resolve('old');
    expect(await before).toMatchObject({ value: 'old', notStored: { reason: 'invalidated' } });
    expect(await docs.get(mine)).toBe('new');
  });

  test('covers a background refresh', async () => {
    const made = withHeldLoads({ ...shape, staleWhileRevalidate: '1h' });
    await made.prime('first', mine);
    await made.clock.advance('2m');
    await made.docs.get(mine);
    await invalidate(made);
    made.loads[0].resolve('read before the write');
    await made.clock.settle();
    expect(await made.docs.explain(mine)).toMatchObject({ outcome: 'miss', reason: 'invalidated' });
  });

  test('gives the error, not the old value, when the next load fails', async () => {
    const made = withHeldLoads({ ...shape, staleIfError: '1h' });
    await made.prime('old', mine);
    await made.clock.advance('2m');
    const read = ending(made.docs.get(mine));
    await invalidate(made);
    made.loads[0].reject(httpError(503));
    expect(await read).toBe(503);
  });
});

test('each way covers what it names and no more', async () => {
  const changes = [{ locale: 'de' }, { principal: 'u2' }, { id: 8 }, { tenant: 'other' }];
  const survivors = [];
  for (const [, invalidate] of ways) {
    const made = withOrigin(shape);
    const reads = changes.map((change) => ({ ...mine, ...change }));
    await made.docs.getMany(reads);
    await invalidate(made);
    survivors.push(
      changes
        .filter((_, i) => made.docs.getIfFresh(reads[i]))
        .flatMap(Object.keys)
        .join(),
    );
  }
  expect(survivors).toEqual(['id,tenant', '', 'tenant', 'id', 'tenant', 'principal,tenant', 'id,tenant']);
});

test('a waiter does not get a result that a tag added during the load shows to be invalidated', async () => {
  const { docs, cache, loads, clock } = withHeldLoads();
  const first = docs.get(acme);
  await cache.invalidate({ tags: ['author:3'] });
  const late = Promise.all(times(3, () => docs.get(acme)));
  loads[0].ctx.addTags(['author:3']);
  loads[0].resolve('old');
  await clock.settle();
  loads[1].resolve('new');
  expect([await first, await late, loads.length]).toEqual(['old', ['new', 'new', 'new'], 2]);
});

test("7 and '7' differ when read, and invalidating either drops both", async () => {
  const { docs, cache } = withOrigin();
  const reads = [7, '7', 7n].flatMap((id) => [
    { tenant: 1, id },
    { tenant: '1', id },
  ]);
  for (const invalidate of [() => docs.invalidate({ tenant: '1', id: 7 }), () => cache.invalidate({ tenant: 1 })]) {
    expect(new Set(await docs.getMany(reads)).size).toBe(6);
    await invalidate();
    expect(reads.filter((args) => docs.getIfFresh(args))).toEqual([]);
  }
});

test('an optional field that the invalidation leaves out stands for all its values', async () => {
  const { docs } = withOrigin({ key: ['id', 'section?'] });
  const reads = [acme, { ...acme, section: 'a' }, { ...acme, section: 'b' }];
  await docs.getMany(reads);
  await docs.invalidate(reads[1]);
  expect(reads.map((args) => docs.getIfFresh(args))).toEqual(['v1', undefined, 'v3']);
  await docs.invalidate(acme);
  expect(reads.filter((args) => docs.getIfFresh(args))).toEqual([]);
});

test("another version's invalidation holds, and widens if it names resources differently", async () => {
  const { docs, cache } = withOrigin();
  const sameShape = withOrigin({ version: 2, key: ['locale', 'id'], resource: ['id'] }).docs;
  const otherShape = withOrigin({ version: 3, key: ['slug'] }).docs;
  await docs.getMany([acme, { ...acme, id: 2 }]);
  await cache.invalidate({ tags: sameShape.tagsFor(acme) });
  expect([docs.getIfFresh(acme), docs.getIfFresh({ ...acme, id: 2 })]).toEqual([undefined, 'v2']);
  await cache.invalidate({ tags: otherShape.tagsFor({ tenant: 'acme', slug: 'two' }) });
  await docs.invalidate({ ...acme, id: 99 });
  expect(docs.getIfFresh({ ...acme, id: 2 })).toBeUndefined();
});

test.each([1, 2, 3, 9])('an entry with %i tags goes with its last one, and with no other', async (count) => {
  const { docs, cache } = withOrigin({ tags: () => times(count, (i) => `tag:${i}`) });
  await docs.get(acme);
  await cache.invalidate({ tags: [`tag:${count}`] });
  expect(docs.getIfFresh(acme)).toBe('v1');
  await cache.invalidate({ tags: [`tag:${count - 1}`] });
  expect(docs.getIfFresh(acme)).toBeUndefined();
});

test('a cached null is loaded again once the row is created and invalidated', async () => {
  const { docs, origin } = withOrigin();
  origin.answer = () => null;
  await docs.get(acme);
  origin.answer = () => 'created';
  expect(await docs.get(acme)).toBeNull();
  await docs.invalidate(acme);
  expect(await docs.get(acme)).toBe('created');
});

describe('a soft invalidation', () => {
  test('serves stale within the declared window, with one refresh', async () => {
    const { docs, loads, prime, clock } = withHeldLoads({ staleWhileRevalidate: '10s' });
    await prime('old');
    await docs.invalidate(acme, { soft: true });
    for (const answer of await Promise.all(times(3, () => docs.getDetailed(acme)))) {
      expect(answer).toMatchObject({ value: 'old', outcome: 'stale-while-revalidate', reason: 'soft-invalidated' });
    }
    expect(loads).toHaveLength(1);
    loads[0].resolve('new');
    await clock.settle();
    expect(docs.getIfFresh(acme)).toBe('new');
  });

  test('opens its window once: further ones do not extend it', async () => {
    const { docs, clock } = withOrigin({ staleWhileRevalidate: '10s' });
    await docs.get(acme);
    for (let second = 0; second < 10; second++) {
      await docs.invalidate(acme, { soft: true });
      expect((await docs.explain(acme)).outcome).toBe('stale-while-revalidate');
      await clock.advance('1s');
    }
    expect((await docs.explain(acme)).outcome).toBe('miss');
  });

  test('is a miss with no window, and never undoes a hard one', async () => {
    for (const staleWhileRevalidate of [0, '1h']) {
      const { docs } = withOrigin({ staleWhileRevalidate });
      await docs.get(acme);
      if (staleWhileRevalidate) await docs.invalidate(acme);
      await docs.invalidate(acme, { soft: true });
      expect(await docs.get(acme)).toBe('v2');
    }
  });
});

test('a load begun within originLag of an invalidation is returned and not stored', async () => {
  const { docs, clock } = withOrigin({ originLag: '2s' });
  await docs.invalidate(acme);
  await clock.advance('1.9s');
  expect(await docs.getDetailed(acme)).toMatchObject({ value: 'v1', notStored: { reason: 'origin-lag' } });
  expect((await docs.getDetailed({ ...acme, id: 2 })).notStored).toBeUndefined();
  await clock.advance(200);
  expect([await docs.get(acme), await docs.get(acme)]).toEqual(['v3', 'v3']);
});

test('bookkeeping is bounded: cold entries survive, and what is forgotten stays invalid', async () => {
  const { docs, cache, loads, prime } = withHeldLoads();
  await prime('cold', { ...acme, id: 2 });
  await prime('old', { ...acme, id: 3 });
  const slow = docs.getDetailed(acme);
  await docs.invalidate(acme);
  await docs.invalidate({ ...acme, id: 3 });
  for (let round = 0; round < 400; round++) await cache.invalidate({ tags: times(1000, (i) => `${round}:${i}`) });
  const { young, old } = definitionsOf(cache).engine.log;
  expect(young.hard.size + old.hard.size).toBeLessThan(140_000);
  loads[0].resolve('old');
  expect((await slow).notStored).toEqual({ reason: 'invalidated' });
  expect([1, 2, 3].map((id) => docs.getIfFresh({ ...acme, id }))).toEqual([undefined, 'cold', undefined]);
});

test.each([
  [({ cache }) => cache.invalidate({}), /tags or tenant must be given/],
  [({ cache }) => cache.invalidate({ tags: 'one' }), /tags must be an array/],
  [({ cache }) => cache.invalidate({ tag: ['a'] }), /unknown option tag/],
  [({ cache }) => cache.invalidate({ tags: [''] }), /tag 0 must be a non-empty/],
  [({ cache }) => cache.invalidate({ tags: ['x'.repeat(1025)] }), /longer than 1024/],
  [({ cache }) => cache.invalidate({ tenant: 'acme', tags: ['a'] }), /given apart.*make two calls/],
  [({ cache }) => cache.invalidate({ tenant: undefined }), /tenant must be/],
  [({ cache }) => cache.invalidate({ principal: 'u1' }), /tenant must be/],
  [({ cache }) => cache.invalidate({ tags: ['a'] }, { sofft: true }), /unknown option sofft/],
  [({ docs }) => docs.invalidate({ id: 1 }), /tenant is missing/],
  [({ docs }) => docs.invalidate({ tenant: 'a', ID: 1 }), /ID is not in the key/],
  [({ docs }) => docs.invalidateAll({ tenant: undefined }), /tenant must be/],
])('an invalidation that could miss its target is refused (%#)', async (invalidate, message) => {
  await expect(invalidate(withOrigin())).rejects.toThrow(message);
});
