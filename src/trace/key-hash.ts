import { scramble } from '../identity/hash.js';

/** 64 bits that stand for a key of one or more parts, so that no key's text need be kept. */
export class KeyHash {
  /** The low and the high half. A typed array holds all 32 bits without boxing on every build of V8. */
  readonly halves = new Int32Array(2);
  private scratch = Buffer.allocUnsafe(256);

  reset(): void {
    this.halves[0] = 0;
    this.halves[1] = 0;
  }

  addBytes(bytes: Uint8Array, start: number, end: number): void {
    let low = this.halves[0] ^ 0x3c6ef372;
    let high = (this.halves[1] + Math.imul(end - start + 1, 0x9e3779b1)) | 0;
    for (let at = start; at < end; at += 4) {
      let word = bytes[at];
      if (at + 1 < end) word |= bytes[at + 1] << 8;
      if (at + 2 < end) word |= bytes[at + 2] << 16;
      if (at + 3 < end) word |= bytes[at + 3] << 24;
      // A Feistel round: it loses nothing, so keys that differ in one word never collide.
      const mixed = high ^ scramble(low ^ word);
      high = low ^ word;
      low = mixed;
    }
    high ^= scramble(low);
    this.halves[0] = low ^ scramble(high);
    this.halves[1] = high;
  }

  /** The same as `addBytes` on the text's UTF-8. */
  addText(text: string): void {
    if (text.length * 3 > this.scratch.length) this.scratch = Buffer.allocUnsafe(text.length * 6);
    this.addBytes(this.scratch, 0, this.scratch.write(text));
  }
}
