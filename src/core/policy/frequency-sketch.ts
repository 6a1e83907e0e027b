const MULTIPLIERS = [0x9e3779b1, 0x85ebca6b, 0xc2b2ae35, 0x27d4eb2f];
const MOST = 15;
/** Counts are halved after this many increments per entry. */
const SAMPLE = 10;

/** A count-min sketch of recent popularity: four 4-bit counters a key, sixteen counters an entry. */
export class FrequencySketch {
  private words = new Int32Array(16);
  private entries = 0;
  private increments = 0;

  /** Makes room for this many entries. A table that has to grow starts from zero. */
  reserve(entries: number): void {
    if (entries <= this.entries) return;
    this.entries = entries;
    if (this.words.length >= 2 * entries) return;
    this.words = new Int32Array(2 ** Math.ceil(Math.log2(2 * entries)));
    this.increments = 0;
  }

  estimate(hash: number): number {
    let least = MOST;
    for (let row = 0; row < MULTIPLIERS.length; row++) least = Math.min(least, this.read(this.counter(hash, row)));
    return least;
  }

  increment(hash: number): void {
    let counted = false;
    for (let row = 0; row < MULTIPLIERS.length; row++) {
      const counter = this.counter(hash, row);
      if (this.read(counter) === MOST) continue;
      this.words[counter >>> 3] += 1 << (4 * (counter & 7));
      counted = true;
    }
    if (counted && ++this.increments >= SAMPLE * this.entries) this.halve();
  }

  private counter(hash: number, row: number): number {
    const mixed = Math.imul(hash + row, MULTIPLIERS[row]);
    return (mixed ^ (mixed >>> 15)) & (8 * this.words.length - 1);
  }

  private read(counter: number): number {
    return (this.words[counter >>> 3] >>> (4 * (counter & 7))) & MOST;
  }

  private halve(): void {
    const words = this.words;
    for (let index = 0; index < words.length; index++) words[index] = (words[index] >>> 1) & 0x77777777;
    this.increments >>>= 1;
  }
}
