/**
 * A reuse class sums up a key's past in five bits: how often it came back (0 to 7, the upper three), and how long its
 * last gap was (the lower two). Keys of one class are expected to behave alike.
 */
export const REUSE_CLASSES = 32;
export const NEVER_REUSED = 0;

const MOST_RETURNS = 7;
// Gaps are measured against the number of residents.
/** A reuse this soon belongs to the same burst, and says little about popularity. */
const BURST = 0.1;
const LONG_GAP = 3;

export function returnsOf(reuseClass: number): number {
  return reuseClass >> 2;
}

export function isBurst(gap: number, residents: number): boolean {
  return gap <= BURST * residents;
}

/** The reuse class of a key that is read again after `gap` ticks. */
export function nextReuseClass(reuseClass: number, gap: number, residents: number): number {
  const returns = returnsOf(reuseClass);
  if (isBurst(gap, residents)) return returns === 0 ? 1 : returns << 2;
  const length = gap < residents ? 1 : gap < LONG_GAP * residents ? 2 : 3;
  return (Math.min(returns + 1, MOST_RETURNS) << 2) | length;
}
