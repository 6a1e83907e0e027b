/** A first-in, first-out set, with every operation in amortised constant time. */
export class Fifo<T> {
  private readonly items = new Set<T>();
  /** A new iterator would step over every deleted item again; one kept for ever would pin the set's old tables. */
  private cursor: Iterator<T> | undefined = undefined;
  private deletions = 0;

  get size(): number {
    return this.items.size;
  }

  add(item: T): void {
    this.items.add(item);
  }

  delete(item: T): boolean {
    if (!this.items.delete(item)) return false;
    if (++this.deletions > this.items.size) {
      this.cursor = undefined;
      this.deletions = 0;
    }
    return true;
  }

  /** Removes the oldest item. There must be one. */
  shift(): T {
    this.cursor ??= this.items.values();
    const item: T = this.cursor.next().value;
    this.delete(item);
    return item;
  }
}
