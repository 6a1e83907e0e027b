import { grown } from '../columns.js';

const PAGE_BITS = 14;
const PAGE_SLOTS = 2 ** PAGE_BITS;

// A resident is four words, so that a hit touches one cache line.
const WORDS = 4;
/** The tick of the last read. */
export const LAST_READ = 0;
/** `cost level (8 bits) | log weight (16) | unused (1) | OCCUPIED | PROVEN | habit (5)`, or 0 in a free slot. */
export const STATE = 1;
export const HASH = 2;
export const TENANT = 3;

export const HABIT_MASK = 31;
/** It has had a hit, beyond a first burst, since it was stored. */
export const PROVEN = 32;
const OCCUPIED = 64;

export function packState(standing: number, logWeight: number, costLevel: number): number {
  return (costLevel << 24) | (logWeight << 8) | OCCUPIED | standing;
}

/** The habit and `PROVEN` together. */
export function standingIn(state: number): number {
  return state & (HABIT_MASK | PROVEN);
}

export function logWeightIn(state: number): number {
  return (state >> 8) & 0xffff;
}

export function costLevelIn(state: number): number {
  return state >>> 24;
}

/** Where a slot's words start in its page. */
export function offsetOf(slot: number): number {
  return (slot & (PAGE_SLOTS - 1)) * WORDS;
}

/** The words of every slot, in pages, so that growing never copies more than one page. */
export class Residents {
  /** One past the highest slot ever used. */
  end = 0;
  private readonly pages: Int32Array[] = [new Int32Array(0)];

  page(slot: number): Int32Array {
    return this.pages[slot >> PAGE_BITS];
  }

  reserve(slot: number): void {
    if (slot < this.end) return;
    this.end = slot + 1;
    const { pages } = this;
    const firstWords = Math.min(this.end, PAGE_SLOTS) * WORDS;
    if (pages[0].length < firstWords) pages[0] = grown(pages[0], firstWords);
    while (pages.length <= slot >> PAGE_BITS) pages.push(new Int32Array(PAGE_SLOTS * WORDS));
  }
}
