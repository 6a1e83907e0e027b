import { expect, test } from 'vitest';
import { FrequencySketch } from './frequency-sketch.js';
import { ModelStore, mix } from './store.fixture.js';

function after(name, limit, keys) {
  const store = new ModelStore(name, limit);
  for (const key of keys) store.read(key);
  return store;
}
const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);

test('LRU evicts in order of last use', () => {
  expect(after('lru', 3, [1, 2, 3, 1, 4, 3, 5, 6]).evicted).toEqual([2, 1, 4]);
});

test('LFU evicts the least used, until the cache has aged past the most used', () => {
  expect(after('lfu', 2, [1, 1, 1, 2, 3, 4, 5]).evicted).toEqual([2, 3, 1]);
});

test('SLRU keeps what has had a hit through a scan, up to four fifths of the room', () => {
  const store = after('slru', 10, [...range(0, 10), ...range(0, 10), ...range(100, 200)]);
  expect(range(0, 10).filter((key) => store.residents.has(key))).toEqual(range(2, 10));
});

test('W-TinyLFU lets a newcomer past the window only when it is more popular than the victim', () => {
  const store = after('w-tinylfu', 100, [...range(0, 100), ...range(0, 100), 500, 501]);
  expect(store.residents.has(500)).toBe(false);
  for (const key of [500, 502, 500, 503, 500, 504, 505]) store.read(key);
  expect(store.residents.has(500)).toBe(true);
});

test('the sketch stops at 15 and halves with age', () => {
  const sketch = new FrequencySketch();
  sketch.reserve(1000);
  for (let count = 0; count < 20; count++) sketch.increment(mix(1));
  expect(sketch.estimate(mix(1))).toBe(15);
  for (const key of range(2, 10_002)) sketch.increment(mix(key));
  expect(sketch.estimate(mix(1))).toBe(7);
});
