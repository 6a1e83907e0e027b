import { grown } from '../columns.js';
import type { CostTrust } from './costs.js';
import type { History } from './history.js';
import { OCTAVE, wholeFromLog } from './log-scale.js';
import { isBurst, nextReuseClass, returnsOf } from './reuse-classes.js';
import type { ReuseModel } from './reuse-model.js';
import type { TenantShield } from './tenant-shield.js';
import { ticksSince } from './ticks.js';

const PAGE_BITS = 14;
const PAGE_SLOTS = 1 << PAGE_BITS;

// A resident is four words, so that a hit touches one cache line.
const WORDS = 4;
const LAST_READ = 0;
/** `cost level (8 bits) | log weight (16) | unused (1) | OCCUPIED | PROVEN | reuse class (5)`, or 0 in a free slot. */
const STATE = 1;
const HASH = 2;
const TENANT = 3;

const REUSE_CLASS = 31;
/** It has had a hit, beyond a first burst, since it was stored. */
const PROVEN = 32;
const OCCUPIED = 64;

// The model errs when traffic changes, and what has paid before is then the safer bet.
const RETURN_FAVOUR = 0.5;
const PROVEN_FAVOUR = 0.5;
const FAVOUR = Int16Array.from({ length: 2 * PROVEN }, (_, bits) => {
  return OCTAVE * (RETURN_FAVOUR * Math.log2(1 + returnsOf(bits & REUSE_CLASS)) + (bits & PROVEN ? PROVEN_FAVOUR : 0));
});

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

  add(slot: number, hash: number, reuseClass: number, price: number, tenant: number, now: number): void {
    if (slot >= this.end) this.reserve(slot);
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    page[at + LAST_READ] = now;
    page[at + STATE] = price | OCCUPIED | reuseClass;
    page[at + HASH] = hash;
    page[at + TENANT] = tenant;
    this.count++;
    this.shield.account(tenant, weightOf(price));
  }

  reprice(slot: number, price: number): void {
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    const state = page[at + STATE];
    page[at + STATE] = price | (state & 255);
    this.shield.account(page[at + TENANT], weightOf(price) - weightOf(state));
  }

  read(slot: number, now: number): void {
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    const state = page[at + STATE];
    const gap = ticksSince(page[at + LAST_READ], now);
    const reuseClass = state & REUSE_CLASS;
    this.model.reused(reuseClass, gap);
    page[at + STATE] =
      (state - reuseClass) | nextReuseClass(reuseClass, gap, this.count) | (isBurst(gap, this.count) ? 0 : PROVEN);
    page[at + LAST_READ] = now;
  }

  /** Frees `slot`, and leaves what is known of its key to `history`. */
  delete(slot: number, history: History | undefined, now: number): void {
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    const state = page[at + STATE];
    page[at + STATE] = 0;
    this.count--;
    this.shield.account(page[at + TENANT], -weightOf(state));
    history?.remember(page[at + HASH], state & REUSE_CLASS, state >>> 24, page[at + LAST_READ], now);
  }

  /** The logarithm of what the resident is worth, or `undefined` for a free slot. */
  score(slot: number, now: number): number | undefined {
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    const state = page[at + STATE];
    if (state === 0) return undefined;
    const { model } = this;
    const hits = model.density(state & REUSE_CLASS, ticksSince(page[at + LAST_READ], now));
    const score = hits + FAVOUR[state & (REUSE_CLASS | PROVEN)] - ((state >> 8) & 0xffff);
    // No cost makes an entry worth keeping that nobody will read, or a costly scan would push out cheap, hot entries.
    // A mask says so, because a branch here is unpredictable.
    const hasHope = (model.hopeless - hits) >> 31;
    return score + (this.costs.expected(state >>> 24) & hasHope);
  }

  isShielded(slot: number): boolean {
    const { shield } = this;
    return shield.isRaised && (this.word(slot, STATE) & REUSE_CLASS) !== 0 && shield.protects(this.tenant(slot));
  }

  /** Tells the model that `ticks` have passed for all residents, taking the one in `slot` to stand for them. */
  expose(slot: number, ticks: number, now: number): void {
    const page = this.pages[slot >> PAGE_BITS];
    const at = offsetOf(slot);
    const state = page[at + STATE];
    if (state !== 0) this.model.exposed(state & REUSE_CLASS, ticksSince(page[at + LAST_READ], now), ticks * this.end);
  }

  costLevel(slot: number): number {
    return this.word(slot, STATE) >>> 24;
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

/** A weight and a cost, as a resident's state holds them. */
export function priceOf(logWeight: number, costLevel: number): number {
  return (costLevel << 24) | (logWeight << 8);
}

function weightOf(price: number): number {
  const logWeight = (price >> 8) & 0xffff;
  return logWeight === 0 ? 1 : wholeFromLog(logWeight);
}

function offsetOf(slot: number): number {
  return (slot & (PAGE_SLOTS - 1)) * WORDS;
}
