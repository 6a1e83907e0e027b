import { scramble } from '../identity/hash.js';

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** The last one to three bytes before `end`, as a word. */
function tailOf(view: DataView, start: number, end: number): number {
  if (end >= 4) return view.getInt32(end - 4, true) >>> (32 - 8 * (end - start));
  let word = 0;
  for (let at = end - 1; at >= start; at--) word = (word << 8) | view.getUint8(at);
  return word;
}

/** 64 bits that stand for a key of one or more parts, so that no key's text need be kept. */
export class KeyHash {
  low = 0;
  high = 0;
  private scratch = Buffer.alloc(256);
  private scratchView = viewOf(this.scratch);

  reset(): void {
    this.low = 0;
    this.high = 0;
  }

  addBytes(view: DataView, start: number, end: number): void {
    let low = this.low ^ 0x3c6ef372;
    let high = this.high ^ Math.imul(end - start + 1, 0x2545f491);
    for (let at = start; at < end; at += 4) {
      const word = at + 4 <= end ? view.getInt32(at, true) : tailOf(view, at, end);
      low = Math.imul(low ^ word, 0x2c1b3c6d);
      low ^= low >>> 15;
      high = Math.imul(high + word, 0x297a2d39);
      high = (((high << 13) | (high >>> 19)) + low) | 0;
    }
    this.low = scramble(low ^ high);
    this.high = scramble(high);
  }

  /** The same as `addBytes` on the text's UTF-8. */
  addText(text: string): void {
    if (text.length * 3 > this.scratch.length) {
      this.scratch = Buffer.alloc(text.length * 6);
      this.scratchView = viewOf(this.scratch);
    }
    this.addBytes(this.scratchView, 0, this.scratch.write(text));
  }
}
