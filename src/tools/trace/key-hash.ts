import { scramble } from '../../core/model/hash.js';

/** Bytes are read a word at a time, so this many must follow the last one in memory. What they hold is ignored. */
const PADDING = 3;

/** A view of `bytes` and of the padding after them. */
export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length + PADDING);
}

/** `length` bytes, with padding after them. */
export function padded(length: number): Buffer {
  return Buffer.alloc(length + PADDING).subarray(0, length);
}

/** 64 bits that stand for a key of one or more parts, so that no key's text need be kept. */
export class KeyHash {
  low = 0;
  high = 0;
  private scratch = padded(256);
  private scratchView = viewOf(this.scratch);

  reset(): void {
    this.low = 0;
    this.high = 0;
  }

  addBytes(view: DataView, start: number, end: number): void {
    let low = this.low ^ 0x3c6ef372;
    let high = this.high ^ Math.imul(end - start + 1, 0x2545f491);
    for (let at = start; at < end; at += 4) {
      // The shift drops the bytes past the end.
      const word = view.getInt32(at, true) << (8 * Math.max(0, at + 4 - end));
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
      this.scratch = padded(text.length * 6);
      this.scratchView = viewOf(this.scratch);
    }
    this.addBytes(this.scratchView, 0, this.scratch.write(text));
  }
}
