// Guards that only an unusual order of events reaches.
import { expect, test } from 'vitest';
import { acme, ending, httpError, testCache, withHeldLoads, withOrigin } from './engine.fixture.js';

test('a bypass gets neither a fresh nor a stale value', async () => {
  const { docs, fail } = withOrigin({ staleIfError: '1h', bypass: (_args, context) => context === 'transaction' });
  const inTransaction = { context: 'transaction' };
  await docs.get(acme);
  expect([await docs.get(acme, inTransaction), docs.getIfFresh(acme, inTransaction)]).toEqual(['v2', undefined]);
  fail(httpError(503));
  expect(await ending(docs.get(acme, inTransaction))).toBe(503);
});

test('a caller that aborts gets its own reason, not a stale value', async () => {
  const { docs, clock, prime } = withHeldLoads({ staleIfError: '1h' });
  await prime('old');
  await clock.advance('2m');
  const caller = new AbortController();
  const read = ending(docs.get(acme, { signal: caller.signal }));
  caller.abort(httpError(499));
  expect(await read).toBe(499);
});

test('a read that sees a new revision does not wait for the old load, which cannot store even if it moves back', async () => {
  let generation = 1;
  const { docs, loads } = withHeldLoads({ revisions: () => generation });
  const first = docs.getDetailed(acme);
  generation = 2;
  const second = docs.get(acme);
  loads[1].resolve('second');
  expect(await second).toBe('second');
  generation = 1;
  loads[0].resolve('first');
  expect((await first).notStored).toEqual({ reason: 'fenced' });
});

test('a load that times out while the authority is being asked again stores nothing', async () => {
  let asked = 0;
  const revisions = () => (asked++ === 1 ? clock.sleep('1m').then(() => 1) : 1);
  const { docs, clock } = withOrigin({ revisions, ttl: '1h' });
  const read = ending(docs.get(acme));
  await clock.advance('2m');
  expect([await read, docs.stats().entries]).toEqual(['SAFEHIT_TIMEOUT', 0]);
});

test('an inherited revision that moves during the outer load spoils it', async () => {
  let generation = 1;
  const { docs, define } = withOrigin({ revisions: () => generation });
  const load = async (args, ctx) => {
    const doc = await ctx.get(docs, args);
    generation = 2;
    return doc;
  };
  expect(await define({ name: 'page', load }).get(acme)).toBe('v2');
});

test('a read that joins a load begun within originLag loads again, also through a nested read', async () => {
  const { docs, define, origin, clock } = withOrigin({ originLag: '1s' });
  origin.answer = () => clock.sleep('5s').then(() => origin.calls);
  for (const definition of [docs, define({ name: 'page', load: (args, ctx) => ctx.get(docs, args) })]) {
    origin.calls = 0;
    await docs.invalidate(acme);
    const first = definition.get(acme);
    await clock.advance('2s');
    const reads = Promise.all([first, definition.get(acme)]);
    await clock.advance('10s');
    expect(await reads).toEqual([1, 2]);
  }
});

test('a previous value that is invalidated during the load is withheld', async () => {
  const { docs, loads, clock, prime } = withHeldLoads({ keepPrevious: '1h' });
  await prime('old');
  await clock.advance('2m');
  void docs.get(acme);
  expect(loads[0].ctx.previous).toBe('old');
  await docs.invalidate(acme);
  expect(loads[0].ctx.previous).toBeUndefined();
});

test("neighbours in memory do not take on each other's kind, protection or revisions", async () => {
  const { define } = testCache();
  const values = [1, Buffer.from([1]), 1, null];
  const stableErrors = [{ match: () => true, ttl: '1m' }];
  const load = ({ id }) => (id in values ? values[id] : Promise.reject(httpError(422)));
  const docs = define({ load, stableErrors, revisions: ({ id }) => Math.max(id, 4) });
  const read = (id) => ending(docs.getDetailed({ ...acme, id }));
  for (const id of [0, 1, 2, 3, 4, 5]) await read(id);
  (await read(1)).value[0] = 2;
  expect([(await read(1)).value[0], (await read(3)).kind, await read(4), await read(5)]).toEqual([
    1,
    'absent',
    422,
    422,
  ]);
  expect(docs.stats().originCalls).toBe(6);
});

test('a refreshed value that is too large takes the old one with it', async () => {
  const { docs, origin, clock } = withOrigin({ staleIfError: '1h' }, { maxBytes: '10KB' });
  await docs.get(acme);
  await clock.advance('2m');
  origin.answer = () => 'x'.repeat(20_000);
  await docs.get(acme);
  expect(docs.stats().entries).toBe(0);
});
