import { grown } from './columns.js';
import { Queues } from './queues.js';

/** Recency queues that know which of them holds a slot, and how much each of them weighs. */
export class Segments {
  private readonly queues: Queues;
  private readonly totals: Float64Array;
  private homes = new Uint8Array(0);
  private weights = new Float64Array(0);

  constructor(count: number) {
    this.queues = new Queues(count);
    this.totals = new Float64Array(count);
  }

  /** The least recent slot of `segment`, or `NONE`. */
  oldest(segment: number): number {
    return this.queues.oldest(segment);
  }

  weight(segment: number): number {
    return this.totals[segment];
  }

  segmentOf(slot: number): number {
    return this.homes[slot];
  }

  add(segment: number, slot: number, weight: number): void {
    if (slot >= this.homes.length) {
      this.homes = grown(this.homes, slot);
      this.weights = grown(this.weights, slot);
    }
    this.homes[slot] = segment;
    this.weights[slot] = weight;
    this.totals[segment] += weight;
    this.queues.push(segment, slot);
  }

  /** Makes `slot` the most recent of `segment`. */
  move(segment: number, slot: number): void {
    this.remove(slot);
    this.add(segment, slot, this.weights[slot]);
  }

  reweigh(slot: number, weight: number): void {
    this.totals[this.homes[slot]] += weight - this.weights[slot];
    this.weights[slot] = weight;
  }

  remove(slot: number): void {
    this.totals[this.homes[slot]] -= this.weights[slot];
    this.queues.remove(slot);
  }
}
