import { describe, expect, test } from 'vitest';
import { acme, ending, httpError, testCache, times, withHeldLoads, withOrigin } from '../engine.fixture.js';

const doc = (id, tenant = 'acme') => ({ tenant, id });

describe('origin limits', () => {
  test('loads beyond maxLoads queue in order, and those beyond maxQueue are refused', async () => {
    const { docs, loads, clock } = withHeldLoads({ maxLoads: 2, maxQueue: 2 });
    const reads = times(5, (id) => ending(docs.get(doc(id))));
    expect([await reads[4], loads.length]).toEqual(['SAFEHIT_OVERLOADED', 2]);
    for (let i = 0; i < 4; i++) {
      loads[i].resolve(loads[i].args.id);
      await clock.settle();
      expect(loads.length).toBe(Math.min(4, i + 3));
    }
    expect(await Promise.all(reads.slice(0, 4))).toEqual([0, 1, 2, 3]);
  });

  test('a queued load whose caller left never runs, and the wait for a turn is bounded', async () => {
    const { docs, loads, clock } = withHeldLoads({ maxLoads: 1, loadTimeout: '10s' });
    const timeouts = [undefined, '1s', undefined, undefined];
    const reads = Promise.all(timeouts.map((timeout, id) => ending(docs.get(doc(id), { timeout }))));
    await clock.advance('9s');
    loads[0].resolve('first');
    await clock.advance('20s');
    expect(await reads).toEqual(['first', 'SAFEHIT_TIMEOUT', 'SAFEHIT_LOAD_TIMEOUT', 'SAFEHIT_OVERLOADED']);
    expect(loads.map(({ args }) => args.id)).toEqual([0, 2]);
  });

  test('an abandoned load that ignores its signal keeps its seat until it ends or times out', async () => {
    const { docs, loads, clock } = withHeldLoads({ maxLoads: 2 });
    const impatient = (id) => Promise.all([ending(docs.get(doc(id), { timeout: 10 })), clock.advance(10)]);
    for (let id = 0; id < 10; id++) await impatient(id);
    expect([loads.length, docs.stats().unknownOutcomes]).toEqual([2, 2]);
    loads[0].resolve('late');
    await clock.settle();
    expect(docs.stats().loadsRunning).toBe(1);
    await clock.advance('30s');
    expect(docs.stats().loadsRunning).toBe(0);
  });

  test("a tenant's loads queue at its quota while another's run", async () => {
    const { docs, loads, clock } = withHeldLoads({}, { tenantQuota: { maxLoads: 1 } });
    for (const args of [doc(1), doc(2), doc(1, 'other')]) void docs.get(args);
    expect(loads.map(({ args }) => args.tenant)).toEqual(['acme', 'other']);
    loads[0].resolve('done');
    await clock.settle();
    expect(loads[2].args).toEqual(doc(2));
  });

  test('every caller is answered when more loads are in flight than the cache has room for', async () => {
    const { docs, origin } = withOrigin({}, { maxEntries: 2 });
    origin.answer = ({ id }) => id;
    expect(await Promise.all(times(5000, (id) => docs.get(doc(id))))).toEqual(times(5000, (id) => id));
  });

  test('background refreshes stay within their budget, and waitUntil gets them', async () => {
    const background = [];
    const options = { maxRefreshes: 2, waitUntil: (work) => background.push(work) };
    const { docs, loads, clock, prime } = withHeldLoads({ staleWhileRevalidate: '1h' }, options);
    for (let id = 0; id < 5; id++) await prime('old', doc(id));
    await clock.advance('2m');
    expect(await docs.getMany(times(5, (id) => doc(id)))).toEqual(times(5, () => 'old'));
    expect([loads.length, background.length]).toEqual([2, 2]);
  });

  test('warm-up keeps to its rate, skips what is cached and survives failures', async () => {
    const { docs, origin, clock } = withOrigin();
    await docs.get(doc(0));
    origin.answer = ({ id }) => (id === 3 ? Promise.reject(httpError(400)) : id);
    const report = docs.warm(
      times(21, (id) => doc(id)),
      { perSecond: 10 },
    );
    await clock.advance(950);
    expect(origin.calls).toBe(11);
    await clock.advance('1s');
    expect(await report).toMatchObject({ loaded: 19, cached: 1, failed: 1, errors: [{ status: 400 }] });
  });
});

describe('backoff', () => {
  test('an origin that keeps failing gets a pause, for that tenant only', async () => {
    const { docs, origin, clock, fail } = withOrigin();
    fail(httpError(503));
    for (let id = 0; id < 5; id++) expect(await ending(docs.get(doc(id)))).toBe(503);
    origin.answer = () => 'up';
    expect([await ending(docs.get(doc(9))), await docs.get(doc(9, 'other'))]).toEqual(['SAFEHIT_BACKOFF', 'up']);
    await clock.advance(100);
    expect(await docs.get(doc(9))).toBe('up');
  });

  test('one identity that keeps failing does not close the origin to the rest', async () => {
    const { docs, origin } = withOrigin();
    origin.answer = ({ id }) => (id === 1 ? Promise.reject(httpError(500)) : 'fine');
    for (let i = 0; i < 5; i++) await ending(docs.get(acme));
    expect([await docs.get(doc(2)), await ending(docs.get(acme))]).toEqual(['fine', 'SAFEHIT_BACKOFF']);
  });

  test.each([
    () => ({ headers: { 'retry-after': '20' } }),
    () => ({ response: { headers: new Headers({ 'Retry-After': '20' }) } }),
    (clock) => ({ headers: { 'retry-after': new Date(clock.wallTime() + 20_000).toUTCString() } }),
  ])('Retry-After (form %#) is honoured, with stale answers meanwhile', async (form) => {
    const { docs, origin, clock, fail } = withOrigin({ staleIfError: '1h' });
    await docs.get(acme);
    await clock.advance('2m');
    fail(httpError(429, form(clock)));
    await docs.get(acme);
    origin.answer = () => 'new';
    await clock.advance('19s');
    expect([await docs.get(acme), await ending(docs.get(doc(2))), origin.calls]).toEqual(['v1', 'SAFEHIT_BACKOFF', 2]);
    await clock.advance('1s');
    expect(await docs.get(acme)).toBe('new');
  });
});

describe('getMany', () => {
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

  test('a batch is aborted when nobody waits for any of it', async () => {
    let signal;
    const { docs, clock } = withBatches({ loadMany: (_list, ctx) => new Promise(() => ({ signal } = ctx)) });
    const reads = [docs.getMany([doc(1), doc(2)], { timeout: 10 }), docs.get(doc(2), { timeout: 20 })].map(ending);
    await clock.advance(10);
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
      ['a', 'b', 'c'].map((tenant) =>
        docs.getMany([doc(1, tenant), doc(2, tenant)]).then(
          () => 'ok',
          (error) => error.code,
        ),
      ),
    );
    await clock.advance('5s');
    expect([(await reads).slice(1), sizes]).toEqual([
      ['ok', 'ok'],
      [2, 2, 2],
    ]);
  });
});
