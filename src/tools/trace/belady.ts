import type { Policy } from '../../core/policy/policy.js';

/** A set of small integers that finds its largest in a few steps: each bit of a level says that a word below is not 0. */
class BitTree {
  private readonly levels: Int32Array[] = [];

  constructor(size: number) {
    let words = size;
    do {
      words = Math.ceil(words / 32);
      this.levels.push(new Int32Array(words));
    } while (words > 1);
  }

  add(member: number): void {
    for (let level = 0, bit = member; level < this.levels.length; level++, bit >>>= 5) {
      const before = this.levels[level][bit >>> 5];
      this.levels[level][bit >>> 5] = before | (1 << bit);
      if (before !== 0) return;
    }
  }

  delete(member: number): void {
    for (let level = 0, bit = member; level < this.levels.length; level++, bit >>>= 5) {
      this.levels[level][bit >>> 5] &= ~(1 << bit);
      if (this.levels[level][bit >>> 5] !== 0) return;
    }
  }

  largest(): number {
    let member = 0;
    for (let level = this.levels.length - 1; level >= 0; level--) {
      member = member * 32 + 31 - Math.clz32(this.levels[level][member]);
    }
    return member;
  }
}

/** For each request, the index of its key's next one. A key's last request gets the trace's length plus the key. */
export function nextUses(keys: Int32Array, distinctKeys: number): Int32Array {
  const upcoming = new Int32Array(distinctKeys).map((_, key) => keys.length + key);
  const next = new Int32Array(keys.length);
  for (let index = keys.length - 1; index >= 0; index--) {
    next[index] = upcoming[keys[index]];
    upcoming[keys[index]] = index;
  }
  return next;
}

/**
 * Evicts the entry whose next use is furthest away (Belady, 1966). Among policies that store every miss, none has more
 * hits when entries weigh the same and never expire. It needs the future, so it serves analysis only, and it must be
 * told of each request in order, by one `touch` or one `miss`.
 */
export class Belady implements Policy {
  /** When each resident is next used. No two share a value. */
  private readonly due: BitTree;
  private readonly dueBySlot: Int32Array;
  private readonly slotByKey: Int32Array;
  private request = -1;

  /** @param keys By request, numbered from 0 up to `distinctKeys`. */
  constructor(
    private readonly keys: Int32Array,
    distinctKeys: number,
    private readonly next: Int32Array = nextUses(keys, distinctKeys),
  ) {
    this.due = new BitTree(keys.length + distinctKeys);
    this.dueBySlot = new Int32Array(distinctKeys);
    this.slotByKey = new Int32Array(distinctKeys);
  }

  touch(slot: number): void {
    this.due.delete(++this.request);
    this.schedule(slot);
  }

  miss(): void {
    this.request++;
  }

  admit(): boolean {
    return true;
  }

  evict(): number {
    const furthest = this.due.largest();
    this.due.delete(furthest);
    return this.slotByKey[furthest < this.keys.length ? this.keys[furthest] : furthest - this.keys.length];
  }

  insert(slot: number): void {
    this.slotByKey[this.keys[this.request]] = slot;
    this.schedule(slot);
  }

  update(slot: number): void {
    this.remove(slot);
    this.schedule(slot);
  }

  remove(slot: number): void {
    this.due.delete(this.dueBySlot[slot]);
  }

  private schedule(slot: number): void {
    this.dueBySlot[slot] = this.next[this.request];
    this.due.add(this.next[this.request]);
  }
}
