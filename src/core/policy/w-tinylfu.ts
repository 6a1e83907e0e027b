import { grown } from './columns.js';
import { FrequencySketch } from './frequency-sketch.js';
import type { Capacity, Policy } from './policy.js';
import { NONE } from './queues.js';
import { Segments } from './segments.js';
import { leastProtected, PROBATION, PROTECTED_SHARE, protect } from './slru.js';

const WINDOW = 2;
const WINDOW_SHARE = 0.01;

/**
 * W-TinyLFU as published (Einziger, Friedman and Manes, 2017), with a fixed window: what leaves a small LRU window
 * displaces the victim of a segmented LRU only if a sketch finds it more popular.
 */
export class WTinyLfu implements Policy {
  private readonly segments = new Segments(3);
  private readonly sketch = new FrequencySketch();
  private readonly windowLimit: number;
  private readonly protectedLimit: number;
  private hashes = new Int32Array(0);

  constructor(capacity: Capacity) {
    this.windowLimit = Math.ceil(capacity.limit * WINDOW_SHARE);
    this.protectedLimit = (capacity.limit - this.windowLimit) * PROTECTED_SHARE;
  }

  touch(slot: number): void {
    this.sketch.increment(this.hashes[slot]);
    this.promote(slot);
  }

  miss(hash: number): void {
    this.sketch.increment(hash);
  }

  admit(): boolean {
    return true;
  }

  evict(): number {
    const { segments, sketch, hashes } = this;
    const candidate = segments.oldest(WINDOW);
    let victim = leastProtected(segments);
    if (victim === NONE) {
      victim = candidate;
    } else if (candidate !== NONE) {
      if (sketch.estimate(hashes[candidate]) > sketch.estimate(hashes[victim])) segments.move(PROBATION, candidate);
      else victim = candidate;
    }
    segments.remove(victim);
    return victim;
  }

  insert(slot: number, hash: number, weight: number): void {
    const { segments } = this;
    if (slot >= this.hashes.length) this.hashes = grown(this.hashes, slot);
    this.hashes[slot] = hash;
    this.sketch.reserve(slot + 1);
    segments.add(WINDOW, slot, weight);
    // The window overflows only while the cache has free room, where there is nobody to displace.
    while (segments.weight(WINDOW) > this.windowLimit && segments.oldest(WINDOW) !== slot) {
      segments.move(PROBATION, segments.oldest(WINDOW));
    }
  }

  update(slot: number, weight: number): void {
    this.segments.reweigh(slot, weight);
    this.promote(slot);
  }

  remove(slot: number): void {
    this.segments.remove(slot);
  }

  private promote(slot: number): void {
    if (this.segments.segmentOf(slot) === WINDOW) this.segments.move(WINDOW, slot);
    else protect(this.segments, slot, this.protectedLimit);
  }
}
