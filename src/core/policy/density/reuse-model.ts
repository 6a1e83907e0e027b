import { logOf } from './log-scale.js';
import { REUSE_CLASSES, returnsOf } from './reuse-classes.js';
import { BAND_START, BANDS, bandOf } from './ticks.js';

// V8 folds a module's own constants into the hit path, but not imported ones.
const ROW = BANDS;
const CELLS = REUSE_CLASSES * ROW;

/** Before any evidence, a key is given this chance of a reuse each time its age grows e-fold. */
const OPTIMISM = 0.6;
/** How many reuses that guess is worth. */
const OPTIMISM_WEIGHT = 0.3;
/** How many reuses the pooled rate is worth to one reuse class, so that a rare reuse class borrows from the others. */
const POOL_WEIGHT = 1;
/** Reuses come in runs, which are longer in a larger cache, so there the pooled rate weighs more. */
const POOL_WEIGHT_PER_RESIDENT = 0.002;
/** Loops drift, so a band's pooled rate is at least this share of the younger band's. */
const SPILL = 0.65;
/** The first band that spans more than one tick. */
const WIDE_BAND = 8;
/** What each return adds to a reuse class's expected rate, as a share of the pooled rate. */
const RETURN_PRIOR = 0.125;
/** A cell is trusted no further than this many reuses, so that busy cells follow a change quickly. */
const MOST_EVIDENCE = 20;
/** The part of the excess, on a log scale, that one refit removes. */
const EXCESS_DECAY = 0.3;
/** Quiet cells fade over this many ticks per resident. */
const MEMORY = 64;
const SMALL_CACHE = 500;
/** Added to every density, in hits per turnover of the cache, so that hopeless entries differ only by size. */
const LEAST_HOPE = 0.02;

/**
 * Learns, for each reuse class and age, how many hits a tick of residence will earn.
 *
 * A cell's hazard is its reuses over its exposure, the ticks that keys spent in it. Evicted keys that the history
 * remembers count too, so what the policy learns does not depend on what it chose to keep. A cell's density is the
 * best ratio of expected hits to expected stay over all the ages at which one could give up: its Gittins index.
 */
export class ReuseModel {
  private readonly reuses = new Float32Array(CELLS);
  private readonly exposure = new Float32Array(CELLS);
  /** By `reuseClass * BANDS + band`: the logarithm of the hits per tick. */
  private readonly densities = new Int16Array(CELLS);

  /** A density up to this one is mostly `LEAST_HOPE`. */
  hopeless = 0;

  reused(reuseClass: number, age: number): void {
    this.reuses[reuseClass * ROW + bandOf(age)]++;
  }

  exposed(reuseClass: number, age: number, ticks: number): void {
    this.exposure[reuseClass * ROW + bandOf(age)] += ticks;
  }

  /** The logarithm of the hits per tick. */
  density(reuseClass: number, age: number): number {
    return this.densities[reuseClass * ROW + bandOf(age)];
  }

  /** Recomputes the densities up to twice the `oldest` possible age, and wears the evidence by `elapsed` ticks. */
  refit(residents: number, oldest: number, elapsed: number): void {
    const bands = oldest < BAND_START[BANDS - 5] ? bandOf(oldest) + 5 : BANDS;
    const fade = Math.exp(-elapsed / (MEMORY * Math.max(residents, SMALL_CACHE)));
    this.hopeless = logOf((1.5 * LEAST_HOPE) / residents);
    this.pool(bands, residents);
    for (let reuseClass = 0; reuseClass < REUSE_CLASSES; reuseClass++) {
      this.estimate(reuseClass, bands, POOL_WEIGHT + POOL_WEIGHT_PER_RESIDENT * residents, fade);
      this.rank(reuseClass, bands, LEAST_HOPE / residents);
    }
  }

  private pool(bands: number, residents: number): void {
    for (let band = 0; band < bands; band++) {
      // The youngest bands are narrow and gather little exposure, so there the guess must weigh less.
      let reuses = OPTIMISM_WEIGHT * Math.min(1, ((band + 1) / WIDE_BAND) ** 2);
      let exposure = (reuses * (BAND_START[band] + residents)) / OPTIMISM;
      for (let cell = band; cell < CELLS; cell += ROW) {
        reuses += this.reuses[cell];
        exposure += this.exposure[cell];
      }
      pooled[band] = Math.max(reuses / exposure, band < WIDE_BAND ? 0 : SPILL * pooled[band - 1]);
    }
  }

  private estimate(reuseClass: number, bands: number, poolWeight: number, fade: number): void {
    const { reuses, exposure } = this;
    const priorTicks = poolWeight / (1 + RETURN_PRIOR * returnsOf(reuseClass));
    for (let band = 0, cell = reuseClass * ROW; band < bands; band++, cell++) {
      hazards[band] = (reuses[cell] + poolWeight) / (exposure[cell] + priorTicks / pooled[band]);
      const kept = reuses[cell] > MOST_EVIDENCE ? fade * (MOST_EVIDENCE / reuses[cell]) ** EXCESS_DECAY : fade;
      reuses[cell] *= kept;
      exposure[cell] *= kept;
    }
  }

  /** From the oldest band down, each band absorbs the following spans for as long as they raise its ratio. */
  private rank(reuseClass: number, bands: number, floor: number): void {
    let spans = 0;
    for (let band = bands - 1; band >= 0; band--) {
      let hits = chanceOfAny(hazards[band] * (BAND_START[band + 1] - BAND_START[band]));
      let stay = hits / hazards[band];
      while (spans > 0 && spanHits[spans - 1] * stay > hits * spanStay[spans - 1]) {
        spans--;
        stay += (1 - hits) * spanStay[spans];
        hits += (1 - hits) * spanHits[spans];
      }
      spanHits[spans] = hits;
      spanStay[spans++] = stay;
      this.densities[reuseClass * ROW + band] = logOf(hits / stay + floor);
    }
    // A long run of hits can age an entry past every band before the next refit.
    this.densities.fill(logOf(floor), reuseClass * ROW + bands, (reuseClass + 1) * ROW);
  }
}

/** `1 - exp(-expected)`. Most bands expect few reuses, and there a Padé approximant is as good and much cheaper. */
function chanceOfAny(expected: number): number {
  return expected < 0.5 ? expected / (1 + expected * (0.5 + expected * (1 / 12))) : -Math.expm1(-expected);
}

// Scratch space for a refit, which is synchronous, so all models share it.
const pooled = new Float64Array(BANDS);
const hazards = new Float64Array(BANDS);
const spanHits = new Float64Array(BANDS);
const spanStay = new Float64Array(BANDS);
