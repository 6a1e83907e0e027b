import { expect, test } from 'vitest';
import { POLICIES } from '../../core/policy/policies.js';
import { replay } from './replay.js';
import { skewedKeys, traceOf } from './trace.fixture.js';

test('keys that differ a little stay apart, and equal ones are found again', () => {
  const keys = Array.from({ length: 300_000 }, (_, index) => ({ key: `${'/'.repeat(index % 5)}${index}` }));
  const trace = traceOf([...keys, ...keys, { key: 'a' }, { key: 'a\0' }]);
  expect(trace.hashes.length).toBe(300_002);
  expect(trace.keys.findIndex((key, request) => request < 600_000 && key !== request % 300_000)).toBe(-1);
});

test('past its memory limit a trace is sampled, and hit ratios stay close', () => {
  const requests = skewedKeys(600_000, 300_000).map((key) => ({ key, size: 100 + (key % 50) }));
  const [whole, sample] = [traceOf(requests), traceOf(requests, 4 * 2 ** 20)];
  expect(sample.sampleRate).toBeLessThanOrEqual(1 / 8);
  expect(sample.keys.length * 28 + sample.hashes.length * 128).toBeLessThanOrEqual(4 * 2 ** 20);
  expect(sample.totals).toEqual(whole.totals);
  expect(sample.hashes.length / sample.sampleRate / whole.hashes.length).toBeCloseTo(1, 1);
  for (const capacity of [
    { unit: 'entries', limit: 20_000 },
    { unit: 'bytes', limit: 2 ** 20 },
  ]) {
    const [exact, estimate] = [whole, sample].map((trace) => replay(trace, POLICIES.lru, capacity));
    expect(Math.abs(estimate.hitRatio - exact.hitRatio)).toBeLessThan(0.02);
    expect(Math.abs(estimate.byteHitRatio - exact.byteHitRatio)).toBeLessThan(0.02);
  }
});

test('a trace of too few keys to sample is cut short instead', () => {
  const trace = traceOf(
    Array.from({ length: 200_000 }, (_, index) => ({ key: index % 10 })),
    2 ** 20,
  );
  expect(trace).toMatchObject({ sampleRate: 1, totals: { requests: trace.keys.length } });
  expect(trace.keys.length).toBeLessThan(100_000);
});

test('columns keep their places when the trace outgrows its first arrays', () => {
  const kinds = [0, 1, 2].map((key) => ({ key, size: key + 1 }));
  const trace = traceOf(Array.from({ length: 2_200_000 }, (_, index) => kinds[index % 3]));
  expect(trace.keys.length).toBe(2_200_000);
  expect(trace.keys.findIndex((key, request) => key !== request % 3 || trace.sizes[request] !== key + 1)).toBe(-1);
});
