import { Lru } from '../policy/lru.js';
import type { Capacity } from '../policy/policy.js';
import { replay } from './replay.js';
import { amountAt, hitsByStep, stepAbove } from './stack-depths.js';
import { ratiosOf, scaledCapacity, type Trace } from './trace.js';

export interface CurvePoint {
  readonly capacity: number;
  readonly hitRatio: number;
  readonly missRatio: number;
}

/** The leading digits of the capacities that a curve lists: 20 a decade, or 3 where each costs a replay. */
const FINE = [10, 11, 12, 14, 16, 18, 20, 22, 25, 28, 32, 36, 40, 45, 50, 56, 63, 70, 80, 90];
const COARSE = [10, 20, 50];
/** Where each point costs a replay, the curve covers this range of capacities. */
const REPLAYED_RANGE = 10_000;
/** A sample says nothing about a cache that would hold fewer of its keys. */
const FEWEST_SAMPLED_ENTRIES = 10;

/**
 * LRU's hit ratio at any capacity. One pass gives all capacities, as long as a bigger cache holds all that a smaller one
 * does. A TTL breaks that, and so does an entry too large for the cache; such points are replayed, so each is exact.
 */
export class LruCurve {
  readonly hitsByStep: Float64Array;
  private readonly largest: number;
  private readonly smallest: number;

  constructor(
    private readonly trace: Trace,
    private readonly unit: Capacity['unit'],
    private readonly ttlMs: number | undefined,
    private readonly onReplay: (capacity: number) => void,
  ) {
    const weights = unit === 'bytes' ? trace.weights : undefined;
    this.hitsByStep = hitsByStep(trace, weights);
    this.largest = weights?.reduce((most, weight) => Math.max(most, weight), 1) ?? 1;
    const typical = weights ? weights.reduce((sum, weight) => sum + weight, 0) / weights.length : 1;
    this.smallest = trace.sampleRate < 1 ? (typical * FEWEST_SAMPLED_ENTRIES) / trace.sampleRate : typical;
  }

  hitRatioAt(capacity: number): number {
    const step = stepAbove(capacity);
    if (amountAt(step) !== capacity || !this.stackHolds(capacity)) {
      this.onReplay(capacity);
      return replay(this.trace, () => new Lru(), { unit: this.unit, limit: capacity }, this.ttlMs).hitRatio;
    }
    const hits = this.hitsByStep[Math.min(step, this.hitsByStep.length - 1)];
    return ratiosOf(this.trace, { requests: this.trace.keys.length - hits, bytes: 0, cost: 0 }).hitRatio;
  }

  /** In rising order, up to the capacity beyond which nothing more hits. */
  points(): CurvePoint[] {
    const full = amountAt(this.hitsByStep.length - 1);
    const capacities: number[] = [];
    for (let decade = 1; decade < full; decade *= 10) {
      for (const digits of FINE) {
        const capacity = (digits * decade) / 10;
        if (!Number.isInteger(capacity) || capacity < this.smallest || capacity >= full) continue;
        const worthReplay = COARSE.includes(digits) && capacity * REPLAYED_RANGE >= full;
        if (this.stackHolds(capacity) || worthReplay) capacities.push(capacity);
      }
    }
    return [...capacities, full].map((capacity) => {
      const hitRatio = this.hitRatioAt(capacity);
      return { capacity, hitRatio, missRatio: 1 - hitRatio };
    });
  }

  /** The least capacity, to three digits, whose hit ratio is above `ratio`, given one that is and one that is not. */
  firstAbove(ratio: number, tooSmall: number, enough: number): number {
    let [low, high] = [stepAbove(tooSmall), stepAbove(enough)];
    while (high - low > 1) {
      const middle = (low + high) >>> 1;
      if (this.hitRatioAt(amountAt(middle)) > ratio) high = middle;
      else low = middle;
    }
    return amountAt(high);
  }

  private stackHolds(capacity: number): boolean {
    return this.ttlMs === undefined && scaledCapacity(this.trace, capacity) >= this.largest;
  }
}

/**
 * The point furthest above the line from the origin to the curve's top: past it, capacity buys fewer hits than it
 * does on average. There is none if nothing hits.
 */
export function kneeOf(points: readonly CurvePoint[]): CurvePoint | undefined {
  const top = points.reduce((best, point) => (point.hitRatio > best.hitRatio ? point : best));
  if (top.hitRatio === 0) return undefined;
  const height = (point: CurvePoint): number => point.hitRatio / top.hitRatio - point.capacity / top.capacity;
  return points.reduce((best, point) => (height(point) > height(best) ? point : best), top);
}
