export const GROUP = 16;

/**
 * Knows, for each group of 16 slots, a time before which nothing in it dies, and which group's is the earliest.
 * Removing an entry leaves its group's time too early, which costs one scan; in return it is free, and the whole index
 * takes a byte or two per entry.
 */
export class ExpiryIndex {
  /** A tournament tree: node `i` holds the minimum of `2i` and `2i + 1`, and the groups are the leaves. */
  private tree = new Float64Array(2).fill(Number.POSITIVE_INFINITY);
  private leaves = 1;

  get earliest(): number {
    return this.tree[1];
  }

  note(slot: number, deadAt: number): void {
    while (slot >= this.leaves * GROUP) this.grow();
    const { tree } = this;
    for (let node = this.leaves + Math.floor(slot / GROUP); node >= 1 && tree[node] > deadAt; node >>= 1) {
      tree[node] = deadAt;
    }
  }

  /** Forgets the earliest group and returns its first slot. The caller notes the survivors again. */
  takeEarliest(): number {
    const { tree } = this;
    let leaf = 1;
    while (leaf < this.leaves) leaf = tree[2 * leaf] <= tree[2 * leaf + 1] ? 2 * leaf : 2 * leaf + 1;
    tree[leaf] = Number.POSITIVE_INFINITY;
    for (let node = leaf >> 1; node >= 1; node >>= 1) tree[node] = Math.min(tree[2 * node], tree[2 * node + 1]);
    return (leaf - this.leaves) * GROUP;
  }

  /** The old tree becomes the left half of the new one, level by level. */
  private grow(): void {
    const tree = new Float64Array(4 * this.leaves).fill(Number.POSITIVE_INFINITY);
    for (let width = 1; width <= this.leaves; width *= 2) tree.set(this.tree.subarray(width, 2 * width), 2 * width);
    tree[1] = tree[2];
    this.tree = tree;
    this.leaves *= 2;
  }
}
