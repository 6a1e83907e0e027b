/** The chance of at most `events` in `trials`, each with the chance `rate`. */
export function binomialAtMost(events: number, trials: number, rate: number): number {
  if (events >= trials) return 1;
  // In logarithms, because the first terms of a long run are too small for a double.
  let logTerm = trials * Math.log1p(-rate);
  let sum = 0;
  for (let count = 0; count <= events; count++) {
    sum += Math.exp(logTerm);
    logTerm += Math.log(((trials - count) * rate) / ((count + 1) * (1 - rate)));
  }
  return Math.min(sum, 1);
}

/** The exact (Clopper-Pearson) upper bound on a rate, wrong with a chance of at most `risk`. */
export function upperBound(events: number, trials: number, risk: number): number {
  let low = 0;
  let high = 1;
  for (let step = 0; step < 30; step++) {
    const middle = (low + high) / 2;
    if (binomialAtMost(events, trials, middle) > risk) low = middle;
    else high = middle;
  }
  return high;
}
