import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { inspect } from 'node:util';
import { describe, expect, test } from 'vitest';
import { acme, ending, httpError, times, withHeldLoads, withOrigin } from '../engine.fixture.js';

describe('shared loads', () => {
  test("a hundred concurrent misses make one load, with the first caller's context", async () => {
    const { docs, loads } = withHeldLoads();
    const reads = Promise.all(times(100, (context) => docs.get(acme, { context })));
    loads[0].resolve('value');
    expect([new Set(await reads), loads.length, loads[0].ctx.context]).toEqual([new Set(['value']), 1, 0]);
    expect(docs.stats()).toMatchObject({ originCalls: 1, coalescedWaiters: 99, fillAmplification: 1, waiters: 0 });
  });

  test('an abort stops only that caller, and a load that has reached the origin is still stored', async () => {
    const background = [];
    const { docs, loads, clock } = withHeldLoads({}, { waitUntil: (work) => background.push(work) });
    const callers = times(2, () => new AbortController());
    const reads = callers.map(({ signal }) => ending(docs.get(acme, { signal })));
    callers[0].abort(new Error('first left'));
    expect([await reads[0], background.length]).toEqual(['first left', 0]);
    callers[1].abort(new Error('second left'));
    expect([await reads[1], loads[0].ctx.signal.aborted, background.length]).toEqual(['second left', false, 1]);
    loads[0].resolve('worth keeping');
    await clock.settle();
    expect(docs.getIfFresh(acme)).toBe('worth keeping');
    expect(await ending(docs.get(acme, { signal: callers[0].signal }))).toBe('first left');
  });

  test.each([
    ['is a bypass', { bypass: true }, () => {}],
    ['cannot be shared', {}, ({ loads }) => loads[0].ctx.noStore({ share: false })],
    ['outlives its cache', {}, ({ cache }) => cache.close()],
  ])('a load that %s is aborted when nobody waits', async (_why, options, change) => {
    const made = withHeldLoads();
    const read = ending(made.docs.get(acme, { timeout: 10, ...options }));
    change(made);
    await made.clock.advance(10);
    expect([await read, made.loads[0].ctx.signal.aborted]).toEqual(['SAFEHIT_TIMEOUT', true]);
  });

  test.each(['revisions', 'revisionsMany', 'authorize'])('loadTimeout ends a hung %s', async (callback) => {
    const { docs, clock } = withOrigin({ [callback]: () => new Promise(() => {}) });
    const read = docs.get(acme).catch((error) => `${error.code} ${error.message}`);
    await clock.advance('30s');
    expect(await read).toMatch(/^SAFEHIT_TIMEOUT doc: (revisions|authorize) did not answer/);
  });

  test('ctx can be destructured, and logging it shows no other entry', async () => {
    const { docs, origin, cache } = withOrigin();
    origin.answer = () => 'secret value';
    await docs.get({ tenant: 'secret-tenant', id: 1 });
    origin.answer = (_args, ctx) => {
      const { addTags, setCost, setFreshness, renew, signal } = ctx;
      for (const call of [() => addTags(['t']), () => setCost(1), () => setFreshness({ ttl: '1h' }), renew]) call();
      return `${signal.aborted} ${inspect(ctx, { depth: null, showHidden: true, getters: true })}`;
    };
    const { value, freshForMs } = await docs.getDetailed(acme);
    expect([value.includes('secret'), value.startsWith('false'), freshForMs]).toEqual([false, true, 3_600_000]);
    await cache.invalidate({ tags: ['t'] });
    expect(docs.getIfFresh(acme)).toBeUndefined();
  });

  test('each waiter has its own deadline, and one signal gets one listener', async () => {
    const { docs, loads, clock } = withHeldLoads();
    const { signal } = new AbortController();
    const reads = ['1s', '3s'].map((timeout) => ending(docs.get(acme, { timeout, signal })));
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await clock.advance('2s');
    loads[0].resolve('value');
    expect(await Promise.all(reads)).toEqual(['SAFEHIT_TIMEOUT', 'value']);
    expect(getEventListeners(signal, 'abort')).toHaveLength(0);
  });

  test.each(['revisions', 'authorize'])('the deadline covers a hung %s', async (callback) => {
    const { docs, clock } = withOrigin({ [callback]: () => new Promise(() => {}) });
    const read = ending(docs.get(acme, { timeout: 100 }));
    await clock.advance(100);
    expect(await read).toBe('SAFEHIT_TIMEOUT');
  });

  test('at its deadline a caller gets the stale value, and the load goes on', async () => {
    const { docs, loads, clock, prime } = withHeldLoads({
      staleIfError: '1h',
      authorize: () => clock.now() === 0 || clock.sleep(2).then(() => true),
    });
    await prime('old');
    await clock.advance('2m');
    const read = docs.getDetailed(acme, { timeout: 100 });
    await clock.advance(102);
    expect(await read).toMatchObject({ value: 'old', outcome: 'stale-if-error' });
    loads[0].resolve('new');
    await clock.settle();
    expect((await Promise.all([docs.get(acme), clock.advance(2)]))[0]).toBe('new');
  });

  test('ten callers share one timeout, which is an unknown outcome and never cached', async () => {
    const { docs, loads, clock } = withHeldLoads({
      loadTimeout: '5s',
      stableErrors: [{ match: () => true, ttl: '1h' }],
    });
    const reads = Promise.all(times(10, () => ending(docs.get(acme))));
    await clock.advance('5s');
    expect(new Set(await reads)).toEqual(new Set(['SAFEHIT_LOAD_TIMEOUT']));
    expect([loads.length, loads[0].ctx.signal.aborted]).toEqual([1, true]);
    loads[0].resolve('late');
    await clock.settle();
    expect(docs.stats()).toMatchObject({ unknownOutcomes: 1, fencedFills: 1, entries: 0, loadsRunning: 0 });
  });

  test('a load that overruns its lease is taken over, and its result is fenced off', async () => {
    const request = new AsyncLocalStorage();
    const { docs, origin, clock } = withOrigin({ lease: '1s' });
    const seen = [];
    origin.answer = (_args, ctx) => {
      seen.push([ctx.idempotencyKey, request.getStore()]);
      return origin.calls === 1 ? clock.sleep('1.1s').then(() => 'old') : clock.sleep('1.5s').then(() => 'new');
    };
    const read = request.run('caller', () => docs.get(acme));
    await clock.advance('3s');
    expect([await read, await docs.get(acme)]).toEqual(['new', 'new']);
    expect(seen).toEqual(times(2, () => [expect.stringMatching(seen[0][0]), 'caller']));
    expect(docs.stats()).toMatchObject({ fencedFills: 1, unknownOutcomes: 1, fillAmplification: 2 });
  });

  test('a load that renews its lease keeps it', async () => {
    const { docs, loads, clock } = withHeldLoads({ lease: '1s' });
    const read = docs.get(acme);
    for (let i = 0; i < 5; i++) await clock.advance(900).then(() => loads[0].ctx.renew());
    loads[0].resolve('slow');
    expect([await read, loads.length]).toEqual(['slow', 1]);
  });

  test('a bypass neither reads, joins nor stores', async () => {
    const { docs, origin } = withOrigin({ bypass: (_args, context) => context === 'transaction' });
    const reads = [docs.get(acme), docs.get(acme, { bypass: true }), docs.get(acme, { context: 'transaction' })];
    expect(await Promise.all(reads)).toEqual(['v1', 'v2', 'v3']);
    expect(await docs.getDetailed(acme, { bypass: true })).toMatchObject({ outcome: 'bypass', reason: 'requested' });
    expect([await docs.get(acme), origin.calls, docs.stats().bypasses]).toEqual(['v1', 4, 3]);
  });
});

test('a refresh that fails is announced, and is not repeated at every hit', async () => {
  const { docs, cache, origin, clock, fail } = withOrigin({ staleWhileRevalidate: '1h' });
  await docs.get(acme);
  await clock.advance('2m');
  fail(new TypeError('a bug'));
  const failures = [];
  cache.onDecision((event) => event.outcome === 'error' && failures.push(`${event.reason} ${event.errorClass}`));
  for (let i = 0; i < 50; i++) await docs.get(acme).then(() => clock.settle());
  expect([origin.calls, failures]).toEqual([6, times(5, () => 'refresh unknown')]);
});

describe('what is stored', () => {
  test('a loader sets its own freshness and sees the previous value, until a hard invalidation', async () => {
    const { docs, origin, clock, cache } = withOrigin();
    origin.answer = (_args, ctx) => {
      ctx.setFreshness({ ttl: '90s', keepPrevious: '1h' });
      if (origin.calls === 1) ctx.addTags(['issuer']);
      return `${ctx.previous ?? ''}t`;
    };
    expect((await docs.getDetailed(acme)).freshForMs).toBe(90_000);
    await clock.advance('30m');
    expect(await docs.get(acme)).toBe('tt');
    await cache.invalidate({ tags: ['issuer'] });
    expect(await docs.get(acme)).toBe('t');
  });

  test('a result that fails validation is returned and not stored; a throw fails the read', async () => {
    const { docs, origin } = withOrigin({ validate: (value) => value.rows.length > 0 });
    origin.answer = () => ({ rows: [] });
    expect(await docs.getDetailed(acme)).toMatchObject({ value: { rows: [] }, notStored: { reason: 'invalid' } });
    origin.answer = () => ({});
    await expect(docs.get(acme)).rejects.toThrow(TypeError);
    expect(docs.stats()).toMatchObject({ entries: 0, rejectedFills: 1 });
  });

  test('a declined value is shared with its waiters unless the loader says otherwise', async () => {
    for (const [share, expected] of [
      [true, [0, 0, 0]],
      [false, [0, 1, 2]],
    ]) {
      const { docs, origin } = withOrigin();
      origin.answer = (_args, ctx) => ctx.noStore({ share }) ?? ctx.context;
      expect(await Promise.all(times(3, (context) => docs.get(acme, { context })))).toEqual(expected);
      expect(docs.stats().entries).toBe(0);
    }
  });

  test('a newer value that cannot be kept takes the stale one with it', async () => {
    const { docs, origin, clock } = withOrigin({ staleIfError: '1h' });
    await docs.get(acme);
    await clock.advance('2m');
    origin.answer = (_args, ctx) => ctx.noStore() ?? 'newer';
    expect([await docs.get(acme), docs.stats().entries]).toEqual(['newer', 0]);
  });

  test("no caller can change another's value, and the loader's object stays its own", async () => {
    const { docs, origin } = withOrigin();
    const row = { list: [1] };
    origin.answer = () => row;
    const first = await docs.get(acme);
    expect(() => first.list.push(2)).toThrow(TypeError);
    row.list.push(3);
    expect(await docs.get(acme)).toEqual({ list: [1] });
  });

  test('a value that cannot be protected is reported, and no two callers hold it', async () => {
    class Model {}
    const { docs, origin } = withOrigin();
    origin.answer = ({ tenant }) => ({ [tenant]: { owner: new Model() } });
    const [first, second] = await Promise.all(times(2, () => docs.getDetailed(acme)));
    expect(first.notStored).toEqual({ reason: 'unsupported-value', detail: expect.stringContaining('value[*].owner') });
    expect(first.value).not.toBe(second.value);
  });

  test('jitter only shortens', async () => {
    const { docs } = withOrigin({ jitter: 0.2 });
    const answers = await Promise.all(times(200, (id) => docs.getDetailed({ ...acme, id })));
    const ttls = answers.map((answer) => answer.freshForMs).sort((a, b) => a - b);
    expect([Math.floor(ttls[0] / 1000), Math.ceil(ttls[199] / 1000)]).toEqual([48, 60]);
  });

  test('a hit near the end of freshness refreshes early', async () => {
    const { docs, clock } = withOrigin({ earlyRefresh: '10s' });
    await docs.get(acme);
    await clock.advance('49s');
    expect((await docs.getDetailed(acme)).refreshStarted).toBe(false);
    await clock.advance('1s');
    expect(await docs.get(acme)).toBe('v1');
    await clock.settle();
    expect(await docs.get(acme)).toBe('v2');
  });
});

test('close lets reads under way finish, abandons refreshes and sends later reads to the origin', async () => {
  const { docs, cache, loads, clock, prime } = withHeldLoads({ staleWhileRevalidate: '1h' });
  await prime('old');
  await clock.advance('2m');
  await docs.get(acme);
  const read = docs.get({ ...acme, id: 2 });
  await cache.close();
  loads[1].reject(httpError(418));
  expect([loads[0].ctx.signal.aborted, await ending(read)]).toEqual([true, 418]);
  const later = docs.get(acme);
  loads[2].resolve('from the origin');
  expect([await later, docs.getIfFresh(acme)]).toEqual(['from the origin', undefined]);
  expect(await ending(docs.invalidateAll())).toBe('SAFEHIT_CLOSED');
});
