import type { TagId } from '../core/model/tags.js';
import type { SharedKey } from '../core/tier.js';

const SMALL_LENGTH = 16 * 2 ** 10;
const SAMPLES = 16;
const MOST_KEYS = 64;

/**
 * Remembers where every entry so far was small. A few of those may be read without a bound, which takes a quarter of
 * the server's time. If they have grown, that one read may miss its deadline.
 */
export class EntrySizes {
  /** The small entries seen, or `-Infinity` after a large one. Each definition and tenant has its own array of tags. */
  private readonly seen = new WeakMap<readonly TagId[], number>();

  areSmall(requests: readonly { readonly key: SharedKey }[]): boolean {
    return requests.length <= MOST_KEYS && requests.every(({ key }) => this.countOf(key) >= SAMPLES);
  }

  note(key: SharedKey, length: number): void {
    const count = this.countOf(key);
    if (length > SMALL_LENGTH) this.seen.set(key.impliedTags, Number.NEGATIVE_INFINITY);
    else if (count < SAMPLES) this.seen.set(key.impliedTags, count + 1);
  }

  /** A read has failed, perhaps for its size. */
  doubt(key: SharedKey): void {
    if (this.countOf(key) > 0) this.seen.delete(key.impliedTags);
  }

  private countOf(key: SharedKey): number {
    return this.seen.get(key.impliedTags) ?? 0;
  }
}
