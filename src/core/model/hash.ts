// Quick hashes for use inside one process. No identity rests on them: a collision costs at most a miss.
import type { Part } from './part.js';

/** Spreads every bit over all 32. */
export function scramble(bits: number): number {
  let h = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  h = Math.imul(h ^ (h >>> 13), 0xc2b2ae35);
  return h ^ (h >>> 16);
}

/** In [1, 2^52). */
export function hashText(text: string, seed: number): number {
  let low = seed ^ text.length;
  let high = ~seed;
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    low = Math.imul(low ^ code, 0x9e3779b1);
    low ^= low >>> 15;
    high = Math.imul(high + code, 0x5f356495);
    high ^= high >>> 13;
  }
  return (scramble(high ^ low) >>> 12) * 2 ** 32 + (scramble(low) >>> 0) || 1;
}

/** Folds one part into 32 bits, for the policy. */
export function hashPart(part: Part, seed: number): number {
  if (typeof part === 'number' && (part | 0) === part) return scramble(seed ^ scramble(part + 1));
  return hashText(String(part), seed) | 0;
}
