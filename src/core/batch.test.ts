import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, test } from 'vitest';
import { acme, ending, httpError, testCache, times } from './engine.fixture.js';

const doc = (id, tenant = 'acme') => ({ tenant, id });

const withBatches = (definition = {}) => {
  const made = testCache();
  const batches = [];
  const loadMany = async (argsList, ctx) => {
    batches.push(argsList.map(({ tenant, id }) => `${tenant} ${id}`).join());
    for (const [i, { id }] of argsList.entries()) ctx.each[i].addTags([`row:${id}`]);
    return argsList.map(({ id }) => (id === 'none' ? null : id));
  };
  return { ...made, batches, docs: made.define({ load: () => 'single', loadMany, ...definition }) };
};

describe('getMany', () => {
  test('reading a, b and then b, c loads only c, and each value has its own tags', async () => {
    const { docs, batches, cache } = withBatches();
    expect(await docs.getMany([doc('a'), doc('b'), doc('a')])).toEqual(['a', 'b', 'a']);
    expect(await docs.getMany([doc('b'), doc('c'), doc('none')])).toEqual(['b', 'c', null]);
    await cache.invalidate({ tags: ['row:a'] });
    await docs.getMany([doc('a'), doc('b')]);
    expect(batches).toEqual(['acme a,acme b', 'acme c,acme none', 'acme a']);
    expect(docs.stats().originCalls).toBe(3);
  });

  test('a batch never spans scopes, and takes one turn at the origin', async () => {
    const { docs, batches } = withBatches({ maxLoads: 1 });
    await docs.getMany([doc(1), doc(1, 'other'), doc(2)]);
    expect(batches).toEqual(['acme 1,acme 2', 'other 1']);
  });

  test('an authority that answers at different times still gives one batch', async () => {
    const { docs, batches, clock } = withBatches({ revisions: ({ id }) => clock.sleep(id).then(() => 1) });
    const read = docs.getMany([doc(1), doc(5)]);
    await clock.advance(20);
    expect([await read, batches]).toEqual([[1, 5], ['acme 1,acme 5']]);
  });

  test('one failed batch is one failure to the backoff', async () => {
    const { docs } = withBatches({ loadMany: () => Promise.reject(httpError(503)) });
    expect(await ending(docs.getMany(times(10, (id) => doc(id))))).toBe(503);
    expect(await docs.get(acme)).toBe('single');
  });

  test('a wrong number of values is an error, and nothing is stored', async () => {
    const { docs } = withBatches({ loadMany: () => ['one'] });
    await expect(docs.getMany([doc(1), doc(2)])).rejects.toThrow(/returned 1 values for 2 keys/);
    expect(docs.stats().entries).toBe(0);
  });

  test('a batch is aborted once none of it can be stored or is waited for', async () => {
    let signal;
    const { docs, clock, cache } = withBatches({ loadMany: (_list, ctx) => new Promise(() => ({ signal } = ctx)) });
    const reads = [docs.getMany([doc(1), doc(2)], { timeout: 10 }), docs.get(doc(2), { timeout: 20 })].map(ending);
    await clock.advance(10);
    await cache.close();
    expect([await reads[0], signal.aborted]).toEqual(['SAFEHIT_TIMEOUT', false]);
    await clock.advance(10);
    expect(signal.aborted).toBe(true);
    await clock.advance('30s');
    expect(docs.stats().loadsRunning).toBe(0);
  });

  test("one caller's leaving does not fail the batch's nested reads for another", async () => {
    const loadMany = (list, ctx) => Promise.all(list.map((args, i) => ctx.each[i].get(inner, args)));
    const { docs, clock, define } = withBatches({ loadMany });
    const inner = define({ name: 'inner', load: ({ id }) => clock.sleep(100).then(() => id) });
    const reads = [docs.getMany([doc(1), doc(2)], { timeout: 50 }), docs.get(doc(2))].map(ending);
    await clock.advance(100);
    expect(await Promise.all(reads)).toEqual(['SAFEHIT_TIMEOUT', 2]);
  });

  test('a batch may read one of its own members', async () => {
    const loadMany = (list, ctx) =>
      Promise.all(list.map(({ id }, i) => (id === 1 ? 'root' : ctx.each[i].get(docs, doc(1)))));
    const { docs } = withBatches({ loadMany });
    expect(await docs.getMany([doc(1), doc(2)])).toEqual(['root', 'single']);
  });

  test('bypassed reads get a batch of their own', async () => {
    const { docs, batches } = withBatches({ bypass: ({ id }) => id === 2 });
    await docs.getMany([doc(1), doc(2), doc(3)]);
    expect(batches.toSorted()).toEqual(['acme 1,acme 3', 'acme 2']);
  });

  test("a batch's time and lease run from its turn", async () => {
    const sizes = [];
    const loadMany = (list) => clock.sleep(sizes.push(list.length) === 1 ? '1h' : 700).then(() => list);
    const { docs, clock } = withBatches({ loadMany, maxLoads: 1, loadTimeout: 2000, lease: 800 });
    const reads = Promise.all(
      ['a', 'b'].map((tenant) =>
        docs.getMany([doc(1, tenant), doc(2, tenant)]).then(
          () => 'ok',
          (error) => error.code,
        ),
      ),
    );
    await clock.advance('5s');
    expect([await reads, sizes]).toEqual([
      ['ok', 'ok'],
      [2, 2, 2],
    ]);
  });
});

describe('the misses of one tick', () => {
  test('share a load per scope and context, and a lone one calls load', async () => {
    const { docs, batches } = withBatches();
    const late = async (id) => docs.get(doc(await id));
    const reads = [docs.get(doc(1)), late(2), docs.getMany([doc(3)]), docs.get(doc(4, 'other'))];
    const others = [5, 6].map((id) => docs.get(doc(id), { context: 'token' }));
    expect(await Promise.all([...reads, ...others])).toEqual([1, 2, [3], 'single', 5, 6]);
    expect(batches.toSorted()).toEqual(['acme 1,acme 3,acme 2', 'acme 5,acme 6']);
  });

  test.each([
    ['ctx.get', (ctx, docs, ids) => Promise.all(ids.map((id) => ctx.get(docs, doc(id))))],
    [
      'ctx.getMany',
      (ctx, docs, ids) =>
        ctx.getMany(
          docs,
          ids.map((id) => doc(id)),
        ),
    ],
    ['a plain get', (_ctx, docs, ids) => Promise.all(ids.map((id) => docs.get(doc(id))))],
    ['a plain getMany', (_ctx, docs, ids) => docs.getMany(ids.map((id) => doc(id)))],
  ])('include those of several loaders through %s, each of which inherits its own', async (_how, read) => {
    const { docs, batches, define } = withBatches();
    const pages = define({ name: 'page', load: ({ id }, ctx) => read(ctx, docs, [id, id + 1]) });
    expect(await pages.getMany([doc(10), doc(20)])).toEqual([
      [10, 11],
      [20, 21],
    ]);
    await docs.invalidate(doc(11));
    expect([batches.length, pages.getIfFresh(doc(10)), pages.getIfFresh(doc(20))]).toEqual([1, undefined, [20, 21]]);
  });

  test("load in the async context of their own scope's first read", async () => {
    const request = new AsyncLocalStorage();
    const { docs } = withBatches({ loadMany: (list) => list.map(() => request.getStore()) });
    const reads = ['a', 'b'].flatMap((tenant) =>
      [1, 2].map((id) => request.run(tenant, () => docs.get(doc(id, tenant)))),
    );
    expect(await Promise.all(reads)).toEqual(['a', 'a', 'b', 'b']);
  });

  test("are loaded again by their own callers if the batch read one caller's private value", async () => {
    const user = new AsyncLocalStorage();
    const name = () => names.get({ tenant: 'acme', principal: user.getStore() });
    const { docs, define } = withBatches({ load: name, loadMany: (list) => Promise.all(list.map(name)) });
    const names = define({ name: 'name', scope: 'principal', key: [], load: ({ principal }) => principal });
    const reads = ['u1', 'u2'].map((who, id) => user.run(who, () => docs.get(doc(id))));
    expect([await Promise.all(reads), docs.stats().entries]).toEqual([['u1', 'u2'], 0]);
  });
});

describe('a batch of several callers', () => {
  test("that runs in the context of one who has left gives that caller's private value to nobody", async () => {
    const user = new AsyncLocalStorage();
    const name = () => names.get({ tenant: 'acme', principal: user.getStore() });
    const { docs, define } = withBatches({ load: name, loadMany: (list) => Promise.all(list.map(name)) });
    const names = define({ name: 'name', scope: 'principal', key: [], load: ({ principal }) => principal });
    const leaving = new AbortController();
    void user.run('u1', () => ending(docs.get(doc(1), { signal: leaving.signal })));
    const staying = user.run('u2', () => docs.get(doc(2)));
    leaving.abort();
    expect(await staying).toBe('u2');
  });

  test.each([404, 429, 500])("does not let one key's %i fail, pause or poison another", async (status) => {
    const load = ({ id }) =>
      id === 13 ? Promise.reject(httpError(status, { headers: { 'retry-after': '3600' } })) : id;
    const stableErrors = [{ match: () => true, ttl: '10m' }];
    const { docs } = withBatches({ load, loadMany: (list) => Promise.all(list.map(load)), stableErrors });
    expect([await ending(docs.getMany([doc(2), doc(13)])), await docs.get(doc(2))]).toEqual([status, 2]);
    expect(await Promise.all([1, 13].map((id) => ending(docs.get(doc(id)))))).toEqual([1, status]);
  });

  test('with a true cycle ends in an error after few loads', async () => {
    const load = ({ id }, ctx) => ctx.getMany(docs, times(8, (other) => doc(other)).toSpliced(id, 1));
    const { docs } = withBatches({
      load,
      loadMany: (list, ctx) => Promise.all(list.map((args, i) => load(args, ctx.each[i]))),
    });
    expect(await ending(docs.get(doc(0)))).toBe('SAFEHIT_NESTED_CYCLE');
    await new Promise(setImmediate);
    expect(docs.stats().originCalls).toBeLessThan(100);
  });
});

describe('rows are matched by key', () => {
  const [one, two] = [1, 2].map((id) => ({ id: String(id), name: `user ${id}` }));
  const read = (loadMany, more = {}, ids = [2, 1, 3]) =>
    withBatches({ loadMany, ...more }).docs.getMany(ids.map((id) => doc(id)));

  test.each([
    ['keyOf', () => [one, two], { keyOf: (row) => row.id }],
    ['keyOf with an object', () => [one, two], { keyOf: (row) => row }],
    [
      'a Map by field',
      () =>
        new Map([
          [1n, one],
          [2, two],
        ]),
    ],
    [
      'a Map by arguments',
      (list) =>
        new Map([
          [list[1], one],
          [list[0], two],
        ]),
    ],
    ['order', () => [two, one, null]],
  ])('through %s', async (_how, loadMany, more = {}) => expect(await read(loadMany, more)).toEqual([two, one, null]));

  test("of their own type first, and never 'null' for null or one order of members for another", async () => {
    const ids = [null, 'null', 7, '7', { a: 1, b: 1 }, { b: 1, a: 1 }];
    const loadMany = (list) => new Map(list.map((args, at) => [args, at]).toSpliced(1, 1));
    const { docs } = withBatches({ key: ['id?'], loadMany });
    expect(await docs.getMany(ids.map((id) => doc(id)))).toEqual([0, null, 2, 3, 4, 5]);
  });

  test('of several fields', async () => {
    const rows = [
      { id: 1, locale: 'de' },
      { id: 1, locale: 'en' },
    ];
    const { docs } = withBatches({ key: ['id', 'locale'], loadMany: () => rows, keyOf: (row) => row });
    expect(await docs.getMany(['en', 'de'].map((locale) => ({ ...acme, locale })))).toEqual(rows.toReversed());
  });

  test.each([
    [
      () => [one, two],
      {},
      /a row at 0 whose id is not that of key 0; return a Map by key, or give the definition keyOf/,
    ],
    [() => [one, one], { keyOf: (row) => row.id }, /two rows for one key/],
    [() => [one, { id: '02' }], { keyOf: (row) => row.id }, /a row that matches no key/],
    [() => [one], { keyOf: (row) => row.ID }, /a row that matches no key/],
    [() => ({ rows: [] }), {}, /neither an array nor a Map/],
  ])('or refused (%#)', (loadMany, more, message) => expect(read(loadMany, more, [2, 1])).rejects.toThrow(message));
});

test('revisionsMany is asked once for a warm getMany and twice for a cold one, also through an outer value', async () => {
  const versions = new Map(times(100, (id) => [id, 1]));
  const asked = [];
  const { docs, define, batches } = withBatches({ revisionsMany: async (list) => asked.push(list.length) && versions });
  const list = times(100, (id) => doc(id));
  const pages = define({ name: 'page', load: (_args, ctx) => ctx.getMany(docs, list) });
  const askedBy = async (read) => (await read) && asked.splice(0);
  expect([await askedBy(docs.getMany(list)), await askedBy(docs.getMany(list))]).toEqual([[100, 100], [100]]);
  await askedBy(pages.get(acme));
  expect(await askedBy(pages.get(acme))).toEqual([100]);
  versions.set(7, 2);
  expect((await pages.getDetailed(acme)).reason).toBe('revision-changed');
  expect(batches.slice(1)).toEqual(['acme 7']);
});

describe('ctx.prime', () => {
  const withList = (row = {}, list = {}) => {
    const made = testCache();
    const rows = made.define({ load: () => 'loaded', tags: ({ id }) => [`row:${id}`], ...row });
    const load = async ({ tenant }, ctx) => {
      ctx.addTags(['query']);
      await made.clock.sleep(10);
      for (const id of [1, 2]) ctx.prime(rows, { tenant, id }, { id }, { tags: [`author:${id}`] });
      return 'list';
    };
    const lists = made.define({ name: 'list', ttl: '1s', load, ...list });
    const run = (options = {}, meanwhile = () => {}) =>
      Promise.all([ending(lists.get(acme, options)), meanwhile(), made.clock.advance(10)]).then(([answer]) => answer);
    return { ...made, rows, run, held: () => [1, 2].filter((id) => rows.getIfFresh(doc(id))) };
  };

  test("fills entries that are protected, and last for their own definition's TTL", async () => {
    const { rows, run } = withList();
    await run();
    const { value, outcome, freshForMs } = await rows.getDetailed(doc(1));
    expect([value, Object.isFrozen(value), outcome, freshForMs]).toEqual([{ id: 1 }, true, 'fresh', 60_000]);
  });

  test.each([
    ['row:1', [2]],
    ['author:1', [2]],
    ['query', []],
  ])('a primed entry goes with the tag %s', async (tag, left) => {
    const { cache, run, held } = withList();
    await run();
    await cache.invalidate({ tags: [tag] });
    expect(held()).toEqual(left);
  });

  test('skips a row that was invalidated after the list began to load, or within its lag before', async () => {
    const during = withList();
    await during.run({}, () => during.rows.invalidate(doc(1)));
    const lagging = withList({}, { originLag: '1s' });
    await lagging.rows.invalidate(doc(1));
    await lagging.run();
    expect([during.held(), lagging.held()]).toEqual([[2], [2]]);
  });

  test('skips a row that its own definition would bypass', async () => {
    const { run, held } = withList({ bypass: ({ id }, context) => id === 1 && context === 'draft' });
    await run({ context: 'draft' });
    expect(held()).toEqual([2]);
  });

  test('stores nothing from a bypass, or from a load that has timed out', async () => {
    const [bypassed, late] = [withList(), withList({}, { loadTimeout: 5 })];
    expect([await bypassed.run({ bypass: true }), await late.run()]).toEqual(['list', 'SAFEHIT_LOAD_TIMEOUT']);
    expect([bypassed.held(), late.held()]).toEqual([[], []]);
  });

  test("refuses another tenant's row, and one whose revisions nobody asked for", async () => {
    expect(await withList({ revisions: () => 1 }).run()).toBe('SAFEHIT_NESTED_SCOPE');
    const { rows, define } = withList();
    const other = define({ name: 'other', load: (_args, ctx) => ctx.prime(rows, doc(1, 'other'), 'planted') });
    expect([await ending(other.get(acme)), await rows.get(doc(1, 'other'))]).toEqual([
      'SAFEHIT_NESTED_SCOPE',
      'loaded',
    ]);
  });
});
