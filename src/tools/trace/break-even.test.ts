import { expect, test } from 'vitest';
import { breakEven } from './break-even.js';

const COSTS = { origin: 100, hit: 4, miss: 2, fixed: 6 };

test('costs of 100, 4, 2 and 6 need a hit rate of 8/98', () => {
  expect(breakEven(COSTS)).toEqual({ verdict: 'cache', hitRateNeeded: 8 / 98, capacity: null, points: [] });
});

test('the least capacity that pays is found, in a curve of any order', () => {
  const result = breakEven(COSTS, [
    { capacity: 1000, hitRatio: 0.5 },
    { capacity: 10, hitRatio: 0 },
    { capacity: 100, hitRatio: 0.25 },
  ]);
  expect(result).toMatchObject({ verdict: 'cache', capacity: 100 });
  expect(result.points.map(({ netSavings }) => netSavings)).toEqual([41, -8, 16.5]);
});

test.each([
  ['a hit costs as much as the origin', { origin: 4, hit: 4 }, [], null],
  ['a hit costs more than the origin', { origin: 1, hit: 4, miss: 2 }, [{ capacity: 1, hitRatio: 1 }], null],
  ['the fixed cost takes all that hits could save', { ...COSTS, fixed: 96 }, [], null],
  ['no capacity hits often enough', COSTS, [{ capacity: 1e6, hitRatio: 8 / 98 }], 8 / 98],
])('do not cache when %s', (_, costs, curve, hitRateNeeded) => {
  expect(breakEven(costs, curve)).toMatchObject({ verdict: 'do not cache', hitRateNeeded, capacity: null });
});

test.each([
  [{ hit: 4 }, [], 'origin must be'],
  [{ ...COSTS, miss: -1 }, [], 'miss must be'],
  [{ ...COSTS, hit: Number.NaN }, [], 'hit must be'],
  [{ ...COSTS, fixedCost: 1 }, [], 'Did you mean fixed?'],
  [COSTS, [{ capacity: 1, hitRatio: 50 }], 'hitRatio must be'],
  [COSTS, [{ hitRatio: 0.5 }], 'capacity must be'],
])('bad input is named: %j, %j', (costs, curve, message) => {
  expect(() => breakEven(costs, curve)).toThrow(message);
});
