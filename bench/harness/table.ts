import type { Figures, Measure } from './measure.js';

export function median(figures: readonly number[]): number {
  const sorted = figures.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

const format = (figure: number): string =>
  figure.toLocaleString('en-US', figure >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });

/** Prints one measure's medians, with each ratio beside its target, and returns the targets missed. */
export function printMeasure(measure: Measure, figures: Figures): string[] {
  const { name, unit = 'ns', higherIsBetter = false, targets = {}, limit } = measure;
  const advantage = (ours: number, theirs: number): number => (higherIsBetter ? ours / theirs : theirs / ours);
  const [[subject, ours]] = figures;
  const width = Math.max(28, ...[...figures.keys()].map((contender) => contender.length));
  const missed: string[] = [];
  const verdict = (met: boolean, target: string, against: string): string => {
    if (!met) missed.push(`${name}: ${target} (${against})`);
    return `target ${target}: ${met ? 'met' : 'MISSED'}`;
  };

  console.log(`\n${name}`);
  for (const [contender, own] of figures) {
    const range = `(${format(Math.min(...own))} to ${format(Math.max(...own))})`;
    const cells = [contender.padEnd(width), `${format(median(own)).padStart(11)} ${unit}`, range.padEnd(24)];
    if (contender !== subject) {
      // Rounds are paired, so a slow spell of the machine weighs on both sides of a ratio.
      const ratio = median(own.map((figure, round) => advantage(ours[round], figure)));
      const target = targets[contender];
      cells.push(`${ratio.toFixed(2)}x`.padStart(8));
      if (target !== undefined) cells.push(verdict(ratio >= target, `${target}x`, contender));
    } else if (limit !== undefined) {
      cells.push(' '.repeat(8), verdict(advantage(median(own), limit) >= 1, `${format(limit)} ${unit}`, contender));
    }
    console.log(`  ${cells.join('  ')}`.trimEnd());
  }
  return missed;
}
