import { grown } from './columns.js';

/** What `oldest` returns for an empty queue. */
export const NONE = -1;

/**
 * A fixed number of doubly linked queues over slots, in one typed array. A slot is in at most one queue.
 * Each queue is a ring through a sentinel node, so linking and unlinking have no branches.
 */
export class Queues {
  /** For the node at index `n`: the next older node's index at `n`, the next newer one's at `n + 1`. */
  private links: Int32Array;

  constructor(private readonly count: number) {
    this.links = Int32Array.from({ length: 2 * count }, (_, index) => index & ~1);
  }

  oldest(queue: number): number {
    const node = this.links[2 * queue + 1];
    return node === 2 * queue ? NONE : (node >> 1) - this.count;
  }

  /** Makes `slot`, which is in no queue, the newest of `queue`. */
  push(queue: number, slot: number): void {
    const node = 2 * (slot + this.count);
    if (node + 1 >= this.links.length) this.links = grown(this.links, node + 1);
    const links = this.links;
    const newest = links[2 * queue];
    links[node] = newest;
    links[node + 1] = 2 * queue;
    links[newest + 1] = node;
    links[2 * queue] = node;
  }

  remove(slot: number): void {
    const links = this.links;
    const node = 2 * (slot + this.count);
    const older = links[node];
    const newer = links[node + 1];
    links[older + 1] = newer;
    links[newer] = older;
  }

  /** Makes `slot`, which is in some queue, the newest of `queue`. */
  move(queue: number, slot: number): void {
    this.remove(slot);
    this.push(queue, slot);
  }
}
