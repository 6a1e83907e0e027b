import fc from 'fast-check';
import { expect, test } from 'vitest';
import { POLICIES } from '../../core/policy/policies.js';
import { createCache } from '../../index.js';
import { VirtualClock } from '../../testing/index.js';
import { Belady } from './belady.js';
import { replay } from './replay.js';
import { skewedKeys, traceOf } from './trace.fixture.js';

const entries = (limit) => ({ unit: 'entries', limit });

/** The most hits of any choice of victims, by trying them all. */
function mostHits(keys, capacity, held = []) {
  if (keys.length === 0) return 0;
  const [key, ...rest] = keys;
  if (held.includes(key)) return 1 + mostHits(rest, capacity, held);
  if (held.length < capacity) return mostHits(rest, capacity, [...held, key]);
  return Math.max(...held.map((_, victim) => mostHits(rest, capacity, held.with(victim, key))));
}

test('Belady has as many hits as the best of all choices', () => {
  const keys = fc.array(fc.nat(5), { minLength: 1, maxLength: 13, size: 'max' });
  const property = fc.property(keys, fc.integer({ min: 1, max: 3 }), (keys, capacity) => {
    const trace = traceOf(keys.map((key) => ({ key })));
    const { hitRatio } = replay(trace, () => new Belady(trace.keys, trace.hashes.length), entries(capacity));
    expect(hitRatio).toBe(mostHits(keys, capacity) / keys.length);
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test('byte hit ratio and compute saved weigh each request', () => {
  const [small, large] = [
    { key: 'small', size: 100, cost: 45 },
    { key: 'large', size: 800, cost: 10 },
  ];
  const ratios = replay(traceOf([small, large, small]), POLICIES.lru, { unit: 'bytes', limit: 500 });
  expect(ratios).toEqual({ hitRatio: 1 / 3, byteHitRatio: 0.1, computeSaved: 0.45 });
});

test.each(Object.keys(POLICIES))('%s replays without a limit', (name) => {
  const trace = traceOf([...'ABCABC'].map((key) => ({ key })));
  expect(replay(trace, POLICIES[name], entries(Number.POSITIVE_INFINITY)).hitRatio).toBe(0.5);
});

// The cache hashes keys in its own way, and every policy but LRU keeps fingerprints or sketches of the hashes.
test.each([...Object.keys(POLICIES).map((name) => [name, undefined, name === 'lru' ? 0 : 0.01]), ['lru', 700, 0]])(
  '%s with a TTL of %s gives what the real cache gives',
  async (policy, ttl, tolerance) => {
    const requests = skewedKeys(20_000, 20_000).map((key, time) => ({ key, time }));
    const clock = new VirtualClock();
    const cache = createCache({ maxEntries: 400, policy, clock });
    let loads = 0;
    const load = () => ++loads;
    const values = cache.define({ name: 'value', scope: 'public', key: ['key'], ttl: ttl ?? '1d', jitter: 0, load });
    for (const { key } of requests) {
      await values.get({ key });
      clock.jump(1);
    }
    await cache.close();
    const { hitRatio } = replay(traceOf(requests), POLICIES[policy], entries(400), ttl);
    expect(Math.abs(hitRatio - (requests.length - loads) / requests.length)).toBeLessThanOrEqual(tolerance);
  },
);
