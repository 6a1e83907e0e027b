import { logOf, OCTAVE } from './log-scale.js';

/** Below an eighth of a millisecond a load's time is mostly jitter, so all such costs are equal. */
const LEAST_COST = 0.125;
const LEVEL = OCTAVE / 8;
/** The statistics follow about this many reloads. */
const WINDOW = 1024;
/** Costs are believed until reloads have contradicted them by about this much, in squared levels. */
const BENEFIT_OF_DOUBT = 256;

/** A cost in one byte: its logarithm, in eighths of an octave. */
export function costLevelOf(cost: number): number {
  return cost > LEAST_COST ? Math.min(255, (logOf(cost / LEAST_COST) / LEVEL) | 0) : 0;
}

/**
 * How far one load's cost predicts the same key's next. A measured time is part signal and part luck, and luck must
 * not decide who stays. So costs are scaled by the slope of each reload's level on the level before it: 1 where
 * costs repeat, 0 where they are noise.
 */
export class CostTrust {
  private perLevel = LEVEL;
  private reloads = 0;
  private meanBefore = 0;
  private meanAfter = 0;
  private variance = 0;
  private covariance = 0;

  /** The logarithm of the cost to expect, up to a constant. */
  expected(level: number): number {
    return this.perLevel * level;
  }

  reloaded(before: number, after: number): void {
    if (this.reloads < WINDOW) this.reloads++;
    const kept = this.reloads < WINDOW ? 1 : 1 - 1 / WINDOW;
    const deviation = before - this.meanBefore;
    this.meanBefore += deviation / this.reloads;
    this.meanAfter += (after - this.meanAfter) / this.reloads;
    this.variance = kept * this.variance + deviation * (before - this.meanBefore);
    this.covariance = kept * this.covariance + deviation * (after - this.meanAfter);
    const slope = (this.covariance + BENEFIT_OF_DOUBT) / (this.variance + BENEFIT_OF_DOUBT);
    this.perLevel = (LEVEL * Math.max(0, Math.min(1, slope)) + 0.5) | 0;
  }
}
