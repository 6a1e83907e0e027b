import type { ReuseModel } from './reuse-model.js';
import { ticksSince } from './ticks.js';

const KEYS_PER_RESIDENT = 3.75;
const WAYS = 4;
/**
 * A record is two words: `fingerprint (19 bits) | cost level (8) | reuse class (5)`, or 0 if empty, and the last
 * read's tick.
 */
const WORDS = 2;
const SET_WORDS = WAYS * WORDS;
const FINGERPRINT_SHIFT = 13;

/** What is known of keys that have left, in a set-associative table that forgets the least promising first. */
export class History {
  private readonly words: Int32Array;
  private readonly sets: number;
  private hand = 0;

  constructor(
    readonly residents: number,
    private readonly model: ReuseModel,
  ) {
    this.sets = Math.ceil((residents * KEYS_PER_RESIDENT) / WAYS);
    this.words = new Int32Array(this.sets * SET_WORDS);
  }

  /** The key's record, or `undefined`. Now and then a stranger is taken for a known key, which costs only accuracy. */
  find(hash: number): number | undefined {
    const first = this.setOf(hash);
    const fingerprint = fingerprintOf(hash);
    for (let record = first; record < first + SET_WORDS; record += WORDS) {
      if (this.words[record] >>> FINGERPRINT_SHIFT === fingerprint) return record;
    }
    return undefined;
  }

  reuseClass(record: number): number {
    return this.words[record] & 31;
  }

  costLevel(record: number): number {
    return (this.words[record] >> 5) & 255;
  }

  age(record: number, now: number): number {
    return ticksSince(this.words[record + 1], now);
  }

  forget(record: number): void {
    this.words[record] = 0;
  }

  remember(hash: number, reuseClass: number, costLevel: number, lastRead: number, now: number): void {
    const record = this.leastPromising(this.setOf(hash), now);
    this.words[record] = (fingerprintOf(hash) << FINGERPRINT_SHIFT) | (costLevel << 5) | reuseClass;
    this.words[record + 1] = lastRead;
  }

  /** Tells the model that `ticks` have passed for all records, taking the next in turn to stand for them. */
  expose(ticks: number, now: number): void {
    const record = this.hand;
    this.hand = record + WORDS === this.words.length ? 0 : record + WORDS;
    if (this.words[record] === 0) return;
    this.model.exposed(this.reuseClass(record), this.age(record, now), ticks * this.sets * WAYS);
  }

  private leastPromising(first: number, now: number): number {
    const { words, model } = this;
    let least = 1 << 20;
    for (let offset = 0; offset < SET_WORDS; offset += WORDS) {
      const word = words[first + offset];
      if (word === 0) return first + offset;
      // Which record is poorest cannot be predicted, so the minimum is taken without a branch, its offset riding along.
      const excess = model.density(word & 31, ticksSince(words[first + offset + 1], now)) * SET_WORDS + offset - least;
      least += excess & (excess >> 31);
    }
    return first + (least & (SET_WORDS - 1));
  }

  /** The set comes from the hash's upper bits, and the fingerprint from its lower ones. */
  private setOf(hash: number): number {
    return (((hash >>> 0) * this.sets * 2 ** -32) | 0) * SET_WORDS;
  }
}

function fingerprintOf(hash: number): number {
  return hash & 0x7ffff || 1;
}
