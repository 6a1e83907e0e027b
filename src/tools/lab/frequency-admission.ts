import type { Policy } from '../../core/policy/policy.js';
import { Queues } from '../../core/policy/queues.js';

/**
 * For teaching: LRU, but a newcomer must have been requested more often than the first victim. Its counts are exact,
 * never age and are never dropped, so it is unfit for production, where a sketch does this job.
 */
export class FrequencyAdmission implements Policy {
  private readonly order = new Queues(1);
  private readonly hashes: number[] = [];
  private readonly requests = new Map<number, number>();
  private lastTouched = 0;

  touch(slot: number): void {
    this.lastTouched = this.hashes[slot];
    this.count(this.lastTouched, 1);
    this.order.move(0, slot);
  }

  miss(hash: number): void {
    this.count(hash, 1);
  }

  /** A read that falls back on a stored value is a miss and then a touch, but one request. */
  discountFallback(): void {
    this.count(this.lastTouched, -1);
  }

  admit(hash: number): boolean {
    const victim = this.hashes[this.order.oldest(0)];
    return (this.requests.get(hash) ?? 0) > (this.requests.get(victim) ?? 0);
  }

  evict(): number {
    const slot = this.order.oldest(0);
    this.order.remove(slot);
    return slot;
  }

  insert(slot: number, hash: number): void {
    this.hashes[slot] = hash;
    this.order.push(0, slot);
  }

  update(slot: number): void {
    this.order.move(0, slot);
  }

  remove(slot: number): void {
    this.order.remove(slot);
  }

  private count(hash: number, requests: number): void {
    this.requests.set(hash, (this.requests.get(hash) ?? 0) + requests);
  }
}
