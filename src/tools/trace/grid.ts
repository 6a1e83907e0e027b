import type { Capacity } from '../../core/policy/policy.js';

/** `stepAbove` starts from a table indexed by a float's exponent and the first 8 bits of its fraction. */
const DROPPED_BITS = 15;
const float = new Float32Array(1);
const floatBits = new Int32Array(float.buffer);
const ONE = 0x3f800000 >>> DROPPED_BITS;
/** Of kilo, mega and so on, as many as keep every amount a safe integer. */
const MAGNITUDES = 5;

/**
 * The capacities on which a curve is counted: those with three significant digits as people write them, such as 1,250
 * entries or 12.5MB, in rising order. Step 0 is the amount 0, and the last is infinite.
 */
export class Grid {
  readonly amounts: Float64Array;
  /** By step: its three digits, from 100 to 999. */
  readonly digits: Uint16Array;
  /** By a float's leading bits, once known: a step that is not above any amount with those bits. */
  private readonly starts = new Uint16Array(2 ** (31 - DROPPED_BITS) - ONE);

  constructor(unit: Capacity['unit']) {
    const amounts = [0];
    const digits = [0];
    for (let decade = 0; decade < 3 * MAGNITUDES; decade++) {
      const magnitude = (unit === 'bytes' ? 1024 : 1000) ** Math.floor(decade / 3);
      const hundredfold = 10 ** (decade % 3) * magnitude;
      for (let leading = 100; leading < 1000; leading += Math.ceil(100 / hundredfold)) {
        amounts.push(Math.floor((leading * hundredfold) / 100));
        digits.push(leading);
      }
    }
    this.amounts = Float64Array.from([...amounts, Number.POSITIVE_INFINITY]);
    this.digits = Uint16Array.from([...digits, 0]);
  }

  /** The first step whose amount is at least `amount`, which is 1 or more. */
  stepAbove(amount: number): number {
    const { amounts, starts } = this;
    float[0] = amount;
    const leading = (floatBits[0] >>> DROPPED_BITS) - ONE;
    let step = starts[leading] || this.findStart(leading);
    while (amounts[step] < amount) step++;
    return step;
  }

  private findStart(leading: number): number {
    // One less, since a float may have been rounded up.
    floatBits[0] = ((leading + ONE) << DROPPED_BITS) - 1;
    let [low, high] = [0, this.amounts.length - 1];
    while (high - low > 1) {
      const middle = (low + high) >>> 1;
      if (this.amounts[middle] < float[0]) low = middle;
      else high = middle;
    }
    this.starts[leading] = high;
    return high;
  }
}
