import { binomialAtMost } from './gate/binomial.js';

/** The window holds as many checks as would have this many false hits at exactly the budget. */
const FALSE_HITS_PER_WINDOW = 25;
/** The window is looked at after every false hit, so each look may take only a small risk of a false alarm. */
const RISK = 0.005;

/** Watches the judge's verdicts on the most recent sampled hits. */
export class Monitor {
  private readonly capacity: number;
  private readonly recent: boolean[] = [];
  private falseHits = 0;

  constructor(private readonly budget: number) {
    this.capacity = Math.ceil(FALSE_HITS_PER_WINDOW / budget);
  }

  /** `true` once the budget is exceeded: over a full window, or in a shorter run by more than chance explains. */
  record(isFalse: boolean): boolean {
    this.recent.push(isFalse);
    this.falseHits += Number(isFalse);
    if (this.recent.length > this.capacity) this.falseHits -= Number(this.recent.shift());
    const { length } = this.recent;
    if (length === this.capacity && this.falseHits > this.budget * length) return true;
    return isFalse && 1 - binomialAtMost(this.falseHits - 1, length, this.budget) < RISK;
  }
}
