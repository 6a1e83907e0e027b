import { NONE } from '../queues.js';
import type { Residents } from './residents.js';

/** Residents that the hand passes in a full search. */
const SWEEP = 40;
/** Free slots do not count, and it goes on while it has found only shielded residents, but no further than this. */
const LONGEST_SWEEP = 2048;
const ARRIVALS = 1024;
/** Searches in a row that may stop early. The next is full, and moves the bar. */
const MOST_SHORTCUTS = 31;
/** The bar follows about two to the power of this many full searches. */
const BAR_SHIFT = 2;
/** A resident within half an octave of the bar is poor enough. */
const SLACK = 128;

/** Added to a shielded resident's score, which puts it above all others. */
const SHIELDED = 1 << 20;
const FAIR = SHIELDED >> 1;
const ABOVE_ALL = 2 * SHIELDED;
const BELOW_ALL = -SHIELDED;

/**
 * Finds a resident of little worth among a few: the newest, then newcomers at growing distances, so that a poor one
 * need not wait for the hand, then those under a hand that circles the slots. Most searches stop at the first that is
 * about as poor as what full searches have lately found. In a scan or a loop that is the newest.
 */
export class VictimSearch {
  /** The score of the resident last found. */
  score = 0;
  private readonly arrivals = new Int32Array(ARRIVALS);
  private arrival = 0;
  private hand = 0;
  private shortcuts = 0;
  /** What full searches have lately found, the newest resident aside. */
  private bar = BELOW_ALL;

  constructor(private readonly residents: Residents) {}

  arrived(slot: number): void {
    this.arrival = (this.arrival + 1) & (ARRIVALS - 1);
    this.arrivals[this.arrival] = slot;
  }

  find(now: number): number {
    const { residents, bar } = this;
    const isFull = bar === BELOW_ALL || this.shortcuts++ >= MOST_SHORTCUTS;
    const enough = isFull ? BELOW_ALL : bar + SLACK;
    const newest = this.arrivals[this.arrival];
    const score = residents.score(newest, now) ?? ABOVE_ALL;
    const newestScore = score < ABOVE_ALL && residents.isShielded(newest) ? score + SHIELDED : score;
    if (newestScore > enough) {
      const other = this.search(now, enough, newestScore < FAIR);
      if (isFull) this.moveBar(this.score);
      if (this.score < newestScore) return other;
    }
    this.score = newestScore;
    return newest;
  }

  /** Without a fair resident to fall back on, the hand looks further for one. */
  private search(now: number, enough: number, hasFallback: boolean): number {
    const { residents, arrivals, arrival } = this;
    const { end } = residents;
    const farthest = Math.min(ARRIVALS, residents.count >> 2);
    let { hand } = this;
    let distance = 4;
    let slotsLeft = Math.min(LONGEST_SWEEP, end);
    let residentsLeft = SWEEP;
    let victim = NONE;
    let least = ABOVE_ALL;
    while (least > enough) {
      let slot = hand;
      const isNewcomer = distance <= farthest;
      if (isNewcomer) {
        slot = arrivals[(arrival + 1 - distance) & (ARRIVALS - 1)];
        distance <<= 2;
      } else {
        if (residentsLeft <= 0 && (hasFallback || least < FAIR)) break;
        if (slotsLeft-- <= 0 && (hasFallback || least < ABOVE_ALL)) break;
        hand = hand + 1 < end ? hand + 1 : 0;
      }
      let score = residents.score(slot, now);
      if (score === undefined) continue;
      if (!isNewcomer) residentsLeft--;
      if (score >= least) continue;
      if (residents.isShielded(slot)) score += SHIELDED;
      if (score >= least) continue;
      victim = slot;
      least = score;
    }
    this.hand = hand;
    this.score = least;
    return victim;
  }

  private moveBar(score: number): void {
    this.shortcuts = 0;
    if (score < FAIR) this.bar = this.bar === BELOW_ALL ? score : this.bar + ((score - this.bar) >> BAR_SHIFT);
  }
}
