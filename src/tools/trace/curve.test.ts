import fc from 'fast-check';
import { expect, test } from 'vitest';
import { kneeOf, LruCurve } from './curve.js';
import { Grid } from './grid.js';
import { oneHitShare, reuseDistances, workingSet } from './profile.js';
import { stackDepths } from './stack-depths.js';
import { plainLru, skewedKeys, traceOf } from './trace.fixture.js';

const curveOf = (requests, unit = 'entries', ttl = undefined) => new LruCurve(traceOf(requests), unit, ttl, () => {});
const letters = (text) => [...text].map((key) => ({ key }));
const someKeys = fc.array(fc.nat(60), { minLength: 1, maxLength: 400, size: 'max' });

test('A B A C A B hits twice in two entries and three times in three', () => {
  const points = curveOf(letters('ABACAB')).points();
  expect(points.map(({ capacity, hitRatio }) => [capacity, hitRatio * 6])).toEqual([
    [1, 0],
    [2, 2],
    [3, 3],
  ]);
});

test.each([
  ['entries', 'entries', (key) => ({ key }), undefined],
  ['bytes, also below the largest entry', 'bytes', (key) => ({ key, size: 1 + ((key * key * 37) % 3000) }), undefined],
  ['entries with a TTL', 'entries', (key, index) => ({ key, time: index >> 1 }), 20],
])('every point of the curve by %s equals a plain LRU', (_, unit, request, ttl) => {
  const property = fc.property(someKeys, (keys) => {
    const requests = keys.map(request);
    for (const { capacity, hitRatio } of curveOf(requests, unit, ttl).points()) {
      expect(hitRatio).toBe(plainLru(requests, capacity, ttl));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 25 });
});

test.each(['entries', 'bytes'])('the grid of %s rises, and finds the first step that holds an amount', (unit) => {
  const grid = new Grid(unit);
  expect(grid.amounts.every((amount, step) => step === 0 || amount > grid.amounts[step - 1])).toBe(true);
  const nearSteps = fc.tuple(fc.integer({ min: 2, max: grid.amounts.length - 2 }), fc.integer({ min: -1, max: 1 }));
  const property = fc.property(nearSteps, ([step, offset]) => {
    const amount = grid.amounts[step] + offset;
    expect(grid.stepAbove(amount)).toBe(grid.amounts.findIndex((candidate) => candidate >= amount));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});

test('the knee of a loop is its length, and a scan has none', () => {
  const loop = Array.from({ length: 5000 }, (_, index) => ({ key: index % 337 }));
  expect(kneeOf(curveOf(loop).points())?.capacity).toBe(337);
  expect(kneeOf(curveOf(letters('ABCDEF')).points())).toBeUndefined();
});

test('the least capacity above a hit ratio is exact, also between listed points', () => {
  const requests = skewedKeys(3000, 900).map((key) => ({ key }));
  const capacity = curveOf(requests).firstAbove(0.5, 0, 900);
  expect(plainLru(requests, capacity)).toBeGreaterThan(0.5);
  expect(plainLru(requests, capacity - 1)).toBeLessThanOrEqual(0.5);
});

test('one-hit share and reuse distances', () => {
  const trace = traceOf(letters('AABACABDEFC'));
  expect(oneHitShare(trace)).toBe(3 / 6);
  expect(reuseDistances(trace, stackDepths(trace, 'entries'))).toEqual([
    { from: 0, to: 0, requests: 1 },
    { from: 1, to: 2, requests: 3 },
    { from: 3, to: 9, requests: 1 },
  ]);
});

test('the working set follows time where there is one, and requests where not', () => {
  const keys = Array.from({ length: 100 }, (_, index) => (index < 50 ? index % 2 : index));
  expect(workingSet(traceOf(keys.map((key) => ({ key })))).windows).toEqual([
    { end: 50, keys: 2 },
    { end: 100, keys: 50 },
  ]);
  const timed = keys.map((key, index) => ({ key, size: 10, time: index < 90 ? 0 : 8000 }));
  expect(workingSet(traceOf(timed))).toEqual({
    by: 'seconds',
    windows: [
      { end: 4, keys: 42, bytes: 420 },
      { end: 8, keys: 10, bytes: 100 },
    ],
  });
});
