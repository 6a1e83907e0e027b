import { grown } from '../../core/policy/columns.js';

const FIRST_BITS = 16;

/** Numbers 64-bit hashes in order of first appearance. Open addressing, at most half full. */
export class KeyTable {
  size = 0;
  /** By key. */
  lows = new Int32Array(1 << FIRST_BITS);
  highs = new Int32Array(1 << FIRST_BITS);
  /** Pairs of a low half and its key plus 1. The low half's top bits pick the place, so growing writes in order. */
  private places = new Int32Array(2 << FIRST_BITS);
  private shift = 32 - FIRST_BITS;

  /** Makes room for `count` more keys. Kept out of `numberAll`, which V8 would recompile when it first grew. */
  reserve(count: number): void {
    while ((this.size + count) * 4 > this.places.length) this.grow();
  }

  /** Writes the keys of `count` hashes to `keys`. Call `reserve` first. */
  numberAll(lows: Int32Array, highs: Int32Array, count: number, keys: Int32Array): void {
    const { places, shift } = this;
    const mask = places.length - 1;
    // With no branch between these reads, the processor waits for many of them at once. Probing then finds them near.
    for (let index = 0; index < count; index++) keys[index] = places[(lows[index] >>> shift) << 1];

    for (let index = 0; index < count; index++) {
      const low = lows[index];
      let place = (low >>> shift) << 1;
      let key = places[place + 1] - 1;
      while (key >= 0 && (places[place] !== low || this.highs[key] !== highs[index])) {
        place = (place + 2) & mask;
        key = places[place + 1] - 1;
      }
      if (key < 0) {
        key = this.size++;
        places[place] = low;
        places[place + 1] = key + 1;
        this.lows[key] = low;
        this.highs[key] = highs[index];
      }
      keys[index] = key;
    }
  }

  /** Forgets the keys whose high half has a bit of `mask`. Returns each old key's new number, or -1. */
  thin(mask: number): Int32Array {
    const renumbered = new Int32Array(this.size).fill(-1);
    this.places.fill(0);
    this.size = 0;
    for (let key = 0; key < renumbered.length; key++) {
      if ((this.highs[key] & mask) !== 0) continue;
      renumbered[key] = this.size;
      this.lows[this.size] = this.lows[key];
      this.highs[this.size] = this.highs[key];
      this.put(this.lows[key], ++this.size);
    }
    return renumbered;
  }

  private grow(): void {
    const old = this.places;
    // Small tables take bigger steps: moving keys costs more than the room does.
    const bits = old.length < 1 << 19 ? 2 : 1;
    this.places = new Int32Array(old.length << bits);
    this.shift -= bits;
    this.lows = grown(this.lows, this.places.length / 4);
    this.highs = grown(this.highs, this.places.length / 4);
    for (let place = 0; place < old.length; place += 2) {
      if (old[place + 1] !== 0) this.put(old[place], old[place + 1]);
    }
  }

  private put(low: number, keyPlusOne: number): void {
    const { places } = this;
    let place = (low >>> this.shift) << 1;
    while (places[place + 1] !== 0) place = (place + 2) & (places.length - 1);
    places[place] = low;
    places[place + 1] = keyPlusOne;
  }
}
