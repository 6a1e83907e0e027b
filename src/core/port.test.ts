import { describe, expect, test } from 'vitest';
import { acme, ending, httpError, withHeldLoads, withOrigin } from './engine.fixture.js';
import { DefinitionHandle, INTERNAL, publish } from './port.js';

describe('a fill that is opened at a miss and committed later', () => {
  const withHandle = (definition = {}) => {
    const made = withOrigin(definition);
    return { ...made, open: (options?) => new DefinitionHandle(made.docs, 'test').open(acme, options) };
  };

  test('answers the reads that came meanwhile, and then is a hit', async () => {
    const { open, origin } = withHandle();
    const fill = await open();
    const waiting = open();
    expect(await fill.commit('page')).toMatchObject({ outcome: 'miss', value: 'page' });
    expect([await waiting, await open(), origin.calls]).toMatchObject([{ value: 'page' }, { outcome: 'fresh' }, 0]);
  });

  test('is not stored if it was invalidated in between, by a tag that it learns only then', async () => {
    const { open, cache, docs } = withHandle();
    const fill = await open();
    await cache.invalidate({ tags: ['late'] });
    fill.ctx.addTags(['late']);
    expect([(await fill.commit('old')).notStored, docs.getIfFresh(acme)]).toEqual([
      { reason: 'invalidated' },
      undefined,
    ]);
  });

  test('passes to a waiter when it is cancelled, and ends by its loadTimeout when it is forgotten', async () => {
    const { open, clock, docs } = withHandle();
    const fill = await open();
    const waiting = open();
    fill.cancel();
    const forgotten = await waiting;
    await clock.advance('30s');
    expect([await ending(forgotten.commit('late')), docs.stats().entries]).toEqual(['SAFEHIT_LOAD_TIMEOUT', 0]);
  });

  test('replaces an entry that its read refuses', async () => {
    const { open, docs } = withHandle();
    await docs.get(acme);
    const fill = await open({ [INTERNAL]: { refuse: (value) => value === 'v1' } });
    expect([(await fill.commit('better')).reason, await docs.get(acme)]).toEqual(['corrupt', 'better']);
  });
});

test('a load that hangs up with its last waiter never stores, whatever it returns', async () => {
  const { docs, loads, clock } = withHeldLoads();
  await Promise.all([ending(docs.get(acme, { timeout: 10, [INTERNAL]: { hangUp: true } })), clock.advance(10)]);
  loads[0].resolve([]);
  await clock.settle();
  expect([loads[0].ctx.signal.aborted, docs.stats().entries]).toEqual([true, 0]);
});

test('a silent load that a caller gave up on is taken over, and one that streams is not', async () => {
  for (const streams of [false, true]) {
    const { docs, loads, clock } = withHeldLoads({ [INTERNAL]: { takeOver: true } });
    await Promise.all([ending(docs.get(acme, { timeout: 10 })), clock.advance(10)]);
    if (streams) publish(loads[0].ctx, 'first words');
    void docs.get(acme);
    expect([loads.length, loads[0].ctx.signal.aborted]).toEqual(streams ? [1, false] : [2, true]);
  }
});

test('a transparent definition passes its tags to an outer value, but neither its TTL nor its failures', async () => {
  const { docs, define, origin, fail } = withOrigin({ ttl: 0, [INTERNAL]: { transparent: true } });
  const pages = define({ name: 'page', load: (args) => docs.get(args).catch(() => 'default') });
  expect([await pages.get(acme), await pages.get(acme)]).toEqual(['v1', 'v1']);
  await docs.invalidate(acme);
  fail(httpError(404));
  expect([await pages.get(acme), await pages.get(acme), origin.calls]).toEqual(['default', 'default', 2]);
});
