import { Fifo } from '../fifo.js';
import { SafehitError } from '../model/errors.js';

/** One call's place at a gate. */
export class Seat {
  state: 'queued' | 'running' | 'left' = 'queued';
  /** Nested reads that the call is waiting for. */
  nestedReads = 0;
  /** Resolves when a queued seat's turn has come; `undefined` if it never had to wait. */
  turn: Promise<void> | undefined = undefined;
  wake: (() => void) | undefined = undefined;
}

/**
 * A limit on calls at a time, with a bounded queue.
 *
 * A loader that waits for a nested read keeps its seat, so loaders could fill a gate and all wait for loads queued
 * behind them. Those loads are therefore `needed`: they go first, and when every seat is waiting on a nested read, one
 * of them runs beyond the limit. The origin still sees no more calls at work than the limit allows.
 */
export class Gate {
  running = 0;
  private blocked = 0;
  private readonly queue = new Fifo<Seat>();
  private readonly needed = new Fifo<Seat>();

  constructor(
    private readonly limit: number,
    private readonly maxQueue: number,
    private readonly owner: string,
  ) {}

  get queued(): number {
    return this.queue.size + this.needed.size;
  }

  enter(needed: boolean): Seat {
    const seat = new Seat();
    if (this.running < this.limit || (needed && this.blocked === this.running)) {
      this.seat(seat);
      return seat;
    }
    if (this.queued >= this.maxQueue) {
      const message = `${this.owner} has ${this.running} loads running and ${this.queued} queued; raise maxLoads or maxQueue, or shed load.`;
      throw new SafehitError('SAFEHIT_OVERLOADED', message);
    }
    (needed ? this.needed : this.queue).add(seat);
    seat.turn = new Promise((resolve) => {
      seat.wake = resolve;
    });
    return seat;
  }

  /** A loader has come to wait for this seat's load. */
  need(seat: Seat): void {
    if (!this.queue.delete(seat)) return;
    this.needed.add(seat);
    this.pump();
  }

  /** `change` is 1 when the seat's loader begins a nested read, and -1 when that ends. */
  nest(seat: Seat, change: 1 | -1): void {
    if (seat.state !== 'running') return;
    if (seat.nestedReads === 0) this.blocked++;
    seat.nestedReads += change;
    if (seat.nestedReads === 0) this.blocked--;
    this.pump();
  }

  leave(seat: Seat): void {
    if (seat.state === 'running') {
      this.running--;
      if (seat.nestedReads > 0) this.blocked--;
    } else if (!this.queue.delete(seat)) this.needed.delete(seat);
    seat.state = 'left';
    this.pump();
  }

  private pump(): void {
    while (this.needed.size > 0 && (this.running < this.limit || this.blocked === this.running)) {
      this.seat(this.needed.shift());
    }
    while (this.queue.size > 0 && this.running < this.limit) this.seat(this.queue.shift());
  }

  private seat(seat: Seat): void {
    seat.state = 'running';
    this.running++;
    seat.wake?.();
  }
}
