import { grown } from '../columns.js';
import { NONE } from '../queues.js';
import type { CostTrust } from './costs.js';
import { isBurst, nextHabit, returnsOf } from './habits.js';
import { OCTAVE } from './log-scale.js';
import type { ReuseModel } from './reuse-model.js';
import type { TenantShield } from './tenant-shield.js';
import { BANDS, bandOf, ticksSince } from './ticks.js';

const ROW = BANDS;
const PAGE_BITS = 14;
const PAGE_SLOTS = 1 << PAGE_BITS;

// A resident is four words, so that a hit touches one cache line.
const WORDS = 4;
const LAST_READ = 0;
/** `cost level (8 bits) | log weight (16) | unused (1) | OCCUPIED | PROVEN | habit (5)`, or 0 in a free slot. */
const STATE = 1;
const HASH = 2;
const TENANT = 3;

const HABIT = 31;
/** It has had a hit, beyond a first burst, since it was stored. */
const PROVEN = 32;
const OCCUPIED = 64;

// The model errs when traffic changes, and what has paid before is then the safer bet.
const RETURN_FAVOUR = 0.5;
const PROVEN_FAVOUR = 0.5;
const FAVOUR = Int16Array.from({ length: 2 * PROVEN }, (_, bits) => {
  return OCTAVE * (RETURN_FAVOUR * Math.log2(1 + returnsOf(bits & HABIT)) + (bits & PROVEN ? PROVEN_FAVOUR : 0));
});

/** Added to a shielded resident's score, which puts it above all others. */
const SHIELDED = 1 << 20;

/** The least valuable resident that a search has seen so far. */
export class Candidate {
  slot = NONE;
  score = 0;

  clear(): void {
    this.slot = NONE;
    this.score = 2 * SHIELDED;
  }

  /** Whether it is a resident that no tenant shield covers. */
  get isFair(): boolean {
    return this.score < SHIELDED >> 1;
  }
}

/** What is known of each resident, and what that makes it worth. It grows by pages, so growing never stalls. */
export class Residents {
  /** One past the highest slot ever used. */
  end = 0;
  count = 0;
  private readonly pages: Int32Array[] = [new Int32Array(0)];

  constructor(
    private readonly model: ReuseModel,
    private readonly costs: CostTrust,
    private readonly shield: TenantShield,
  ) {}

  add(slot: number, hash: number, habit: number, tenant: number, now: number): void {
    if (slot >= this.end) this.reserve(slot);
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    page[at + LAST_READ] = now;
    page[at + STATE] = OCCUPIED | habit;
    page[at + HASH] = hash;
    page[at + TENANT] = tenant;
    this.count++;
  }

  price(slot: number, logWeight: number, costLevel: number): void {
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot) + STATE;
    page[at] = (costLevel << 24) | (logWeight << 8) | (page[at] & 255);
  }

  read(slot: number, now: number): void {
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    const state = page[at + STATE];
    const gap = ticksSince(page[at + LAST_READ], now);
    const habit = state & HABIT;
    this.model.reused(habit, gap);
    page[at + STATE] = (state - habit) | nextHabit(habit, gap, this.count) | (isBurst(gap, this.count) ? 0 : PROVEN);
    page[at + LAST_READ] = now;
  }

  delete(slot: number): void {
    this.pages[slot >> PAGE_BITS][offsetOf(slot) + STATE] = 0;
    this.count--;
  }

  /** Makes `best` the least valuable of itself and the residents of the slots from `from` up to `to`. */
  compare(from: number, to: number, now: number, best: Candidate): void {
    const { densities, hopeless } = this.model;
    const perLevel = this.costs.expected(1);
    let least = best.score;
    let page = this.pages[from >> PAGE_BITS];
    for (let slot = from; slot < to; slot++) {
      const at = offsetOf(slot);
      if (at === 0) page = this.pages[slot >> PAGE_BITS];
      const state = page[at + STATE];
      if (state === 0) continue;
      const band = bandOf(ticksSince(page[at + LAST_READ], now));
      const hits = densities[(state & HABIT) * ROW + band];
      // No cost makes an entry worth keeping that nobody will read, or a costly scan would push out cheap, hot entries.
      const cost = hits > hopeless ? perLevel * (state >>> 24) : 0;
      let score = hits + FAVOUR[state & (HABIT | PROVEN)] + cost - ((state >> 8) & 0xffff);
      if (score >= least) continue;
      if ((state & HABIT) !== 0 && this.shield.protects(page[at + TENANT])) score += SHIELDED;
      if (score >= least) continue;
      best.slot = slot;
      least = score;
    }
    best.score = least;
  }

  /** Tells the model that `ticks` have passed for all residents, taking the one in `slot` to stand for them. */
  expose(slot: number, ticks: number, now: number): void {
    if (this.word(slot, STATE) === 0) return;
    this.model.exposed(this.habit(slot), ticksSince(this.lastRead(slot), now), ticks * this.end);
  }

  habit(slot: number): number {
    return this.word(slot, STATE) & HABIT;
  }

  logWeight(slot: number): number {
    return (this.word(slot, STATE) >> 8) & 0xffff;
  }

  costLevel(slot: number): number {
    return this.word(slot, STATE) >>> 24;
  }

  lastRead(slot: number): number {
    return this.word(slot, LAST_READ);
  }

  hash(slot: number): number {
    return this.word(slot, HASH);
  }

  tenant(slot: number): number {
    return this.word(slot, TENANT);
  }

  private word(slot: number, word: number): number {
    return this.pages[slot >> PAGE_BITS][offsetOf(slot) + word];
  }

  private reserve(slot: number): void {
    this.end = slot + 1;
    const { pages } = this;
    const firstWords = Math.min(this.end, PAGE_SLOTS) * WORDS;
    if (pages[0].length < firstWords) pages[0] = grown(pages[0], firstWords);
    while (pages.length <= slot >> PAGE_BITS) pages.push(new Int32Array(PAGE_SLOTS * WORDS));
  }
}

function offsetOf(slot: number): number {
  return (slot & (PAGE_SLOTS - 1)) * WORDS;
}
