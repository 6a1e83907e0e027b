import type { Policy } from './policy.js';

/** Least recently used. */
export class Lru implements Policy {
  private readonly order = new Set<number>();

  touch(slot: number): void {
    this.order.delete(slot);
    this.order.add(slot);
  }

  miss(): void {}

  admit(): boolean {
    return true;
  }

  evict(): number {
    const [slot] = this.order;
    this.order.delete(slot);
    return slot;
  }

  insert(slot: number): void {
    this.order.add(slot);
  }

  update(slot: number): void {
    this.touch(slot);
  }

  remove(slot: number): void {
    this.order.delete(slot);
  }
}
