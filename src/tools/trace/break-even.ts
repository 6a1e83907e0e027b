import { checkFraction, checkOptionNames } from '../../core/model/check.js';
import { invalidOption } from '../../core/model/units.js';

/** Per request, all in one unit of your choice: milliseconds, CPU time or money. */
export interface BreakEvenCosts {
  /** Answering from the origin, with no cache. */
  readonly origin: number;
  /** Answering from the cache: lookup, decoding and guard. */
  readonly hit: number;
  /** What a miss costs on top of the origin. Default 0. */
  readonly miss?: number;
  /** Memory, invalidation and operations, spread over all requests. Default 0. */
  readonly fixed?: number;
}

export interface BreakEvenPoint {
  readonly capacity: number;
  readonly hitRatio: number;
}

export interface BreakEven {
  /** Without a curve, `cache` means only that some hit rate would pay. */
  readonly verdict: 'cache' | 'do not cache';
  /** A cache pays above this hit rate. `null` if it does not even when every request hits. */
  readonly hitRateNeeded: number | null;
  /** The least capacity of the curve that pays, or `null`. */
  readonly capacity: number | null;
  /** The curve, with what each point saves per request. A loss is negative. */
  readonly points: readonly (BreakEvenPoint & { readonly netSavings: number })[];
}

function checkAmount(value: unknown, name: string): number {
  if (typeof value === 'number' && Number.isFinite(value) && value >= 0) return value;
  throw invalidOption(`breakEven: ${name}`, 'a number from 0 up');
}

/**
 * Whether a cache is worth its costs: the hit rate that it needs, and on a curve of hit ratios, such as
 * `safehit trace --json` prints, the capacity that reaches it and the net savings.
 *
 * @example
 * const costs = { origin: 100, hit: 4, miss: 2, fixed: 6 };
 * breakEven(costs).hitRateNeeded; // 8 / 98
 * breakEven(costs, [{ capacity: 1000, hitRatio: 0.5 }]).points[0].netSavings; // 41 a request
 */
export function breakEven(costs: BreakEvenCosts, curve: readonly BreakEvenPoint[] = []): BreakEven {
  checkOptionNames(costs, ['origin', 'hit', 'miss', 'fixed'], 'breakEven');
  if (!Array.isArray(curve)) throw invalidOption('breakEven: the curve', 'an array of { capacity, hitRatio }');
  const miss = checkAmount(costs.miss ?? 0, 'miss');
  // Every request is charged as a miss, and a hit earns back the difference.
  const overhead = miss + checkAmount(costs.fixed ?? 0, 'fixed');
  const gainPerHit = checkAmount(costs.origin, 'origin') - checkAmount(costs.hit, 'hit') + miss;
  const hitRateNeeded = gainPerHit > overhead ? overhead / gainPerHit : null;

  const points = curve.map((point: BreakEvenPoint) => {
    const hitRatio = checkFraction(point?.hitRatio, 'breakEven: hitRatio');
    if (!(point.capacity >= 0)) throw invalidOption('breakEven: capacity', 'a number from 0 up');
    return { capacity: point.capacity, hitRatio, netSavings: hitRatio * gainPerHit - overhead };
  });
  const paying = points.filter(({ hitRatio }) => hitRateNeeded !== null && hitRatio > hitRateNeeded);
  const capacity =
    paying.length === 0 ? null : paying.reduce((least, point) => Math.min(least, point.capacity), Infinity);
  const pays = points.length === 0 ? hitRateNeeded !== null : capacity !== null;
  return { verdict: pays ? 'cache' : 'do not cache', hitRateNeeded, capacity, points };
}
