import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { POLICIES } from './policies.js';
import { arrayBytes, ModelStore, zipf } from './store.fixture.js';

const step = fc.record({
  action: fc.constantFrom('read', 'read', 'read', 'read', 'reload', 'remove'),
  key: fc.nat(60),
  weight: fc.oneof(fc.integer({ min: 1, max: 9 }), fc.constantFrom(0, 90, 2 ** 32 - 1)),
  cost: fc.constantFrom(0, 1e-9, 0.3, 1, 250, Number.MAX_VALUE),
  tenant: fc.constantFrom(0, 1, 2, 700),
});
const scenario = fc.record({
  unit: fc.constantFrom('entries', 'bytes'),
  limit: fc.constantFrom(1, 2, 3, 10, 40, 100, 2 ** 33),
  steps: fc.array(step, { maxLength: 600, size: 'max' }),
});

function play(name, { unit, limit, steps }) {
  const store = new ModelStore(name, limit, unit);
  for (const { action, key, ...entry } of steps) store[action](key, unit === 'bytes' ? entry : { ...entry, weight: 1 });
  return store;
}

describe.each(Object.keys(POLICIES))('the %s policy', (name) => {
  test('evicts only residents, each once, and decides the same way twice', () => {
    const property = fc.property(scenario, (given) => {
      const store = play(name, given);
      expect(play(name, given).evicted).toEqual(store.evicted);
      const residents = [...store.residents.keys()];
      store.evicted = [];
      for (const _ of residents) store.evict();
      expect(store.evicted.sort()).toEqual(residents.sort());
    });
    fc.assert(property, { seed: 6, numRuns: 120 });
  });

  test.each([1, 2])('serves an immediate second read with room for %i', (limit) => {
    const store = new ModelStore(name, limit);
    for (let key = 0; key < 500; key++) expect([store.read(key), store.read(key)]).toEqual([false, true]);
  });

  test.each(['entries', 'bytes'])('allocates nothing for a limit in %s that is never reached', (unit) => {
    const store = new ModelStore(name, 2 ** 50, unit);
    for (let key = 0; key < 100; key++) store.read(key);
    expect(arrayBytes(store.policy)).toBeLessThan(64 * 1024);
  });

  test('takes at most 46 bytes an entry, and a page to spare, however many keys pass', () => {
    const store = new ModelStore(name, 70_000);
    for (let key = 0; key < 250_000; key++) store.read(key);
    expect(arrayBytes(store.policy)).toBeLessThan(46 * 70_000 + 384 * 1024);
  });

  test('finds the last residents among many free slots', () => {
    const store = new ModelStore(name, 40_000);
    for (let key = 0; key < 40_000; key++) store.read(key);
    for (let key = 0; key < 40_000; key++) if (key !== 20_000 && key !== 7) store.remove(key);
    store.evict();
    store.evict();
    expect(store.evicted.sort()).toEqual([20_000, 7]);
  });

  test('follows popularity when it moves', () => {
    const store = new ModelStore(name, 500);
    const next = zipf(5000, 1);
    const hitRatio = (offset) =>
      Array.from({ length: 30_000 }, () => store.read(offset + next())).filter(Boolean).length / 30_000;
    hitRatio(0);
    hitRatio(1e6);
    expect(hitRatio(1e6)).toBeGreaterThan(0.6);
  });
});
