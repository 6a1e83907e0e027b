import type { Timer } from '../core/clock.js';

class QueuedTimer implements Timer {
  /** Its place in the heap, or -1. */
  index = -1;

  constructor(
    private readonly queue: TimerQueue,
    readonly at: number,
    readonly order: number,
    readonly task: () => void,
  ) {}

  cancel(): void {
    this.queue.remove(this);
  }

  precedes(other: QueuedTimer): boolean {
    return this.at < other.at || (this.at === other.at && this.order < other.order);
  }
}

/** A binary heap of timers. A cancelled one leaves at once: most deadlines are cancelled long before their time. */
export class TimerQueue {
  private readonly heap: QueuedTimer[] = [];
  private added = 0;

  add(at: number, task: () => void): Timer {
    const timer = new QueuedTimer(this, at, this.added++, task);
    this.place(timer, this.heap.push(timer) - 1);
    return timer;
  }

  takeDue(time: number): QueuedTimer | undefined {
    const first = this.heap.at(0);
    if (first === undefined || first.at > time) return undefined;
    this.remove(first);
    return first;
  }

  remove(timer: QueuedTimer): void {
    if (timer.index < 0) return;
    const last = this.heap.pop() as QueuedTimer;
    if (last !== timer) this.place(last, timer.index);
    timer.index = -1;
  }

  /** Moves `timer` up or down from the hole at `start` to where it belongs. */
  private place(timer: QueuedTimer, start: number): void {
    const { heap } = this;
    let hole = start;
    const fillFrom = (from: number): void => {
      heap[hole] = heap[from];
      heap[hole].index = hole;
      hole = from;
    };
    while (hole > 0 && timer.precedes(heap[(hole - 1) >> 1])) fillFrom((hole - 1) >> 1);
    for (let child = 2 * hole + 1; child < heap.length; child = 2 * hole + 1) {
      if (child + 1 < heap.length && heap[child + 1].precedes(heap[child])) child++;
      if (!heap[child].precedes(timer)) break;
      fillFrom(child);
    }
    heap[hole] = timer;
    timer.index = hole;
  }
}
