import { NONE } from '../queues.js';
import { Candidate, type Residents } from './residents.js';

/** Slots that the hand passes in a search. */
const SWEEP = 24;
/** It goes on while it has found only shielded residents, but no further than this. */
const LONGEST_SWEEP = 2048;
const ARRIVALS = 1024;
/** Evictions in a row that may take the newest entry without a search. */
const MOST_SHORTCUTS = 15;
/** The bar follows about two to the power of this many searches. */
const BAR_SHIFT = 3;
/** Scores this close, a sixth of an octave, count as equal. */
const SLACK = 42;
/** Below any score. */
const UNSET = -(1 << 20);

/**
 * Finds a resident of little worth among a few: those under a hand that circles the slots, and recent newcomers at
 * doubling distances, so that a poor newcomer need not wait for the hand.
 */
export class VictimSearch {
  private readonly best = new Candidate();
  private readonly newest = new Candidate();
  private readonly arrivals = new Int32Array(ARRIVALS);
  private arrival = 0;
  private hand = 0;
  private shortcuts = 0;
  /** The score that searches have lately found. */
  private bar = UNSET;

  constructor(private readonly residents: Residents) {}

  arrived(slot: number): void {
    this.arrival = (this.arrival + 1) & (ARRIVALS - 1);
    this.arrivals[this.arrival] = slot;
  }

  /** The result is valid until the next call. */
  find(now: number): Candidate {
    const { best, newest } = this;
    newest.clear();
    this.compareArrival(0, now, newest);
    // In a scan or a loop the newest entry is the poorest time after time, and a search would only confirm it.
    if (newest.score <= this.bar + SLACK && this.shortcuts++ < MOST_SHORTCUTS) return newest;
    this.shortcuts = 0;

    best.clear();
    const farthest = Math.min(ARRIVALS, this.residents.count >> 2);
    for (let distance = 2; distance <= farthest; distance <<= 1) {
      this.compareArrival(distance - 1, now, best);
    }
    let left = Math.min(LONGEST_SWEEP, this.residents.end);
    do {
      this.sweep(now);
      left -= SWEEP;
    } while (!best.isFair && !newest.isFair && (left > 0 || best.slot === NONE));

    if (best.isFair) this.bar = this.bar === UNSET ? best.score : this.bar + ((best.score - this.bar) >> BAR_SHIFT);
    return newest.score <= best.score ? newest : best;
  }

  private compareArrival(back: number, now: number, best: Candidate): void {
    const slot = this.arrivals[(this.arrival - back) & (ARRIVALS - 1)];
    this.residents.compare(slot, slot + 1, now, best);
  }

  private sweep(now: number): void {
    const { end } = this.residents;
    const from = this.hand;
    const to = from + Math.min(SWEEP, end);
    this.residents.compare(from, Math.min(to, end), now, this.best);
    if (to > end) this.residents.compare(0, to - end, now, this.best);
    this.hand = to < end ? to : to - end;
  }
}
