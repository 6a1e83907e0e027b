// The policy's time is a count of hits and insertions. It wraps, which at worst makes one long-idle entry look young.
const TICK_MASK = 2 ** 30 - 1;

export function nextTick(now: number): number {
  return (now + 1) & TICK_MASK;
}

export function ticksSince(then: number, now: number): number {
  return (now - then) & TICK_MASK;
}

/** Ages fall into bands of a quarter of an octave. */
export const BANDS = 116;

export function bandOf(age: number): number {
  const shift = 29 - Math.clz32(age | 4);
  return (shift << 2) + (age >> shift);
}

/** The least age in a band. */
export const BAND_START = Float64Array.from({ length: BANDS + 1 }, (_, band) =>
  band < 4 ? band : (4 + (band & 3)) * 2 ** ((band >> 2) - 1),
);
