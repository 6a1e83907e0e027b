import { highest, type Shortlist, type Vector } from './vector.js';

/** How many postings one search may read. Rare features go first, so the common ones are what it skips. */
const ALLOWANCE = { least: 7000, perEntry: 0.3 };
/** A posting is a slot in the high bits and the feature's value, in 255ths, in the low eight. */
const VALUE_BITS = 8;
const VALUE_MASK = 2 ** VALUE_BITS - 1;

interface List {
  postings: Uint32Array;
  length: number;
  dead: number;
}

/** An inverted index over sparse vectors. */
export class Postings implements Shortlist {
  private readonly lists = new Map<number, List>();
  /** A slot's postings go under a number of their own, which is not given out again while any of them is left. */
  private readonly numberOf: number[] = [];
  private readonly slotOf: number[] = [];
  private readonly postingsLeft: number[] = [];
  private readonly freeNumbers: number[] = [];
  /** By number. All zeros between searches. */
  private scores = new Float32Array(0);
  /** The numbers that a search has scored, and their scores in the same order. */
  private seen = new Uint32Array(0);
  private totals = new Float32Array(0);

  add(slot: number, { ids, values }: Required<Vector>): void {
    const number = this.freeNumbers.pop() ?? this.slotOf.length;
    this.numberOf[slot] = number;
    this.slotOf[number] = slot;
    this.postingsLeft[number] = ids.length;
    for (let at = 0; at < ids.length; at++) {
      let list = this.lists.get(ids[at]);
      if (list === undefined) {
        list = { postings: new Uint32Array(4), length: 0, dead: 0 };
        this.lists.set(ids[at], list);
      } else if (list.length === list.postings.length) {
        const grown = new Uint32Array(2 * list.length);
        grown.set(list.postings);
        list.postings = grown;
      }
      list.postings[list.length++] = (number << VALUE_BITS) | Math.ceil(Math.min(values[at], 1) * VALUE_MASK);
    }
  }

  remove(slot: number, { ids }: Required<Vector>): void {
    this.slotOf[this.numberOf[slot]] = -1;
    for (const id of ids) {
      const list = this.lists.get(id) as List;
      if (4 * ++list.dead > list.length) this.sweep(id, list);
    }
  }

  find({ ids, values }: Required<Vector>, count: number): number[] {
    if (this.scores.length < this.slotOf.length) {
      this.scores = new Float32Array(2 * this.slotOf.length);
      this.totals = new Float32Array(this.scores.length);
      this.seen = new Uint32Array(this.scores.length);
    }
    const { scores, totals, seen, slotOf } = this;
    const features: { list: List; value: number; cost: number }[] = [];
    for (let at = 0; at < ids.length; at++) {
      const list = this.lists.get(ids[at]);
      if (list !== undefined) features.push({ list, value: values[at], cost: list.length / values[at] ** 2 });
    }
    features.sort((a, b) => a.cost - b.cost);

    let scored = 0;
    let allowance = ALLOWANCE.least + ALLOWANCE.perEntry * slotOf.length;
    for (const { list, value } of features) {
      if (allowance < list.length) continue;
      allowance -= list.length;
      const { postings, length } = list;
      for (let at = 0; at < length; at++) {
        const number = postings[at] >>> VALUE_BITS;
        if (scores[number] === 0) seen[scored++] = number;
        scores[number] += value * (postings[at] & VALUE_MASK);
      }
    }
    for (let at = 0; at < scored; at++) {
      const number = seen[at];
      totals[at] = slotOf[number] < 0 ? Number.NEGATIVE_INFINITY : scores[number];
      scores[number] = 0;
    }
    return highest(totals.subarray(0, scored), count).map((place) => slotOf[seen[place]]);
  }

  private sweep(id: number, list: List): void {
    list.postings = list.postings.subarray(0, list.length).filter((posting) => {
      const number = posting >>> VALUE_BITS;
      if (this.slotOf[number] >= 0) return true;
      if (--this.postingsLeft[number] === 0) this.freeNumbers.push(number);
      return false;
    });
    list.length = list.postings.length;
    list.dead = 0;
    if (list.length === 0) this.lists.delete(id);
  }
}
