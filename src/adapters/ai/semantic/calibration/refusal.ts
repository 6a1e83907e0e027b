import { binomialAtMost } from '../gate/binomial.js';
import { type Certificate, CONFIDENCE, fewestHits, type OperatingPoint } from './certify.js';

const MULTIPLES = [2, 3, 5, 10, 20, 50, 100];

const percent = (share: number): string => `${Number((100 * share).toPrecision(3))}%`;

function advise({ hits, falseHits }: OperatingPoint, budget: number): string {
  // More data means more thresholds, and each has only a part of the risk.
  const wouldPass = (times: number): boolean =>
    binomialAtMost(times * falseHits, times * hits, budget) <= (1 - CONFIDENCE) / 5;
  const times = MULTIPLES.find(wouldPass);
  return times === undefined
    ? 'More wordings of each answer, or another embedder, may lower that. Else raise the budget, or keep to exact matching.'
    : `That rate is within the budget, but too few hits show it. If it holds, about ${times} times the data would do.`;
}

/** Says how near the calibration came, and whether it lacks data or precision. */
export function explainRefusal(tiers: readonly (Certificate & { readonly asked: number })[], budget: number): string {
  const refusal = `No gate meets the budget of ${percent(budget)} at ${percent(CONFIDENCE)} confidence.`;
  const least = `Even with no false hit, a gate takes at least ${fewestHits(budget)} held-out hits.`;
  const [best] = tiers
    .flatMap(({ curve, asked }) => curve.map((point) => ({ ...point, asked, unvetoed: curve[curve.length - 1].hits })))
    .sort((a, b) => a.bound - b.bound);
  if (best === undefined) return `${refusal} No held-out question got past the vetoes. ${least} Add labelled data.`;
  return [
    refusal,
    `${best.unvetoed} of ${best.asked} held-out questions got past the vetoes.`,
    `The best threshold had ${best.falseHits} false in ${best.hits} hits: ${percent(best.falseHitRate)}, with a bound of ${percent(best.bound)}.`,
    advise(best, budget),
    ...(best.hits < fewestHits(budget) ? [least] : []),
  ].join(' ');
}
