// Each place that must notice that this process may have missed an invalidation.
import { expect, test } from 'vitest';
import { acme, ending, httpError, withHeldLoads } from './engine.fixture.js';
import { INTERNAL } from './hooks.js';
import { publish } from './port.js';

/** A cache whose lease ends after ten seconds, and is never renewed. */
function withEndingLease(definition = {}) {
  const tier = { hashTag: (text) => text.length, catchUp() {}, status: () => ({}), close() {} };
  const store = { connect: (host) => host.trustUntil(10_000) ?? tier };
  return withHeldLoads({ shared: false, ...definition }, { store });
}

test.each([{}, { revisions: () => 1 }, { authorize: () => true }])(
  'memory stops serving with the lease (%#)',
  async (definition) => {
    const { docs, loads, clock, prime } = withEndingLease(definition);
    await prime('old');
    clock.jump(9999);
    for (let i = 0; i < 10; i++) expect(await docs.get(acme)).toBe('old');
    clock.jump(1);
    const reads = Promise.all([docs.get(acme), docs.getMany([acme]), docs.getDetailed(acme)]);
    expect([docs.getIfFresh(acme), loads.length]).toEqual([undefined, 1]);
    loads[0].resolve('new');
    await clock.settle();
    loads[1].resolve('newer');
    expect(await reads).toMatchObject([
      'new',
      ['newer'],
      { reason: 'lease-lapsed', notStored: { reason: 'lease-lapsed' } },
    ]);
  },
);

test('the previous value is withheld once the lease has ended', async () => {
  const { docs, loads, clock, prime } = withEndingLease({ ttl: '1s', keepPrevious: '1h' });
  await prime('old');
  clock.jump('2s');
  void docs.get(acme);
  expect(loads[0].ctx.previous).toBe('old');
  clock.jump('8s');
  expect(loads[0].ctx.previous).toBeUndefined();
});

test.each([
  ['value', (load) => load.resolve('old'), 'old'],
  ['"not found"', (load) => load.reject(httpError(404)), 404],
])('without the lease, a read that joins a load does not get its %s', async (_what, end, first) => {
  const { docs, loads, clock } = withEndingLease();
  const early = ending(docs.get(acme));
  clock.jump('10s');
  const late = ending(docs.get(acme));
  end(loads[0]);
  await clock.settle();
  loads[1]?.resolve('new');
  expect([await early, await late, docs.stats().entries]).toEqual([first, 'new', 0]);
});

test('nor what it has published', async () => {
  const { docs, loads, clock } = withEndingLease();
  const heard = [];
  const listen = (who) => docs.get(acme, { [INTERNAL]: { onPartial: () => heard.push(who) } });
  void listen('starter');
  publish(loads[0].ctx, 'stream');
  void listen('with the lease');
  clock.jump('10s');
  void listen('without');
  expect(heard).toEqual(['starter', 'with the lease']);
});

/** The same, on a tier that answers every read with the last entry stored, and a store with `tier.verdict`. */
function withTier() {
  const tier = {
    ...{ hashTag: (text) => text.length, catchUp() {}, status: () => ({}), close() {} },
    entry: undefined,
    verdict: 'stored',
    read: async () => (tier.entry ? { found: true, entry: tier.entry } : { found: false, reason: 'cold' }),
    contend: () => ({ claim: async () => ({ kind: 'lease', lease }) }),
  };
  const store = async (entry) => {
    if (tier.verdict === 'stored') tier.entry = entry;
    return tier.verdict;
  };
  const lease = { store, release: async () => {}, handOver: async () => {} };
  return { tier, ...withHeldLoads({}, { store: { connect: (host) => host.trustUntil(10_000) ?? tier } }) };
}

test('without the lease, an entry of the shared tier is served but not kept', async () => {
  const { docs, clock, prime } = withTier();
  await prime('shared');
  clock.jump('10s');
  expect([(await docs.getDetailed({ ...acme, id: 2 })).layer, docs.stats().entries]).toEqual(['redis', 1]);
});

test('a read that joins a load does not get a value that the shared tier knows to be invalidated', async () => {
  const { docs, clock, loads, tier } = withTier();
  tier.verdict = 'invalidated';
  const early = docs.get(acme);
  await clock.settle();
  const late = docs.get(acme);
  await clock.settle();
  loads[0].resolve('old');
  await clock.settle();
  loads[1]?.resolve('new');
  expect([await early, await late]).toEqual(['old', 'new']);
});
