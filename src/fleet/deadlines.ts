import type { Clock, Timer } from '../core/clock.js';

/** A timer this late means that the process was stalled, which says nothing about the server. */
const STALL_MS = 50;

export interface Deadline {
  at: number;
  /** What it gets on top, once, if it falls due in a stall of this process or while it `isQueued`. */
  graceMs: number;
  /** Whether the server is working through operations that are ahead of it. */
  isQueued(): boolean;
  expire(): void;
}

/** The deadlines of all operations under way, on one timer: nearly all end long before it fires. */
export class Deadlines {
  private readonly pending = new Set<Deadline>();
  private timer: Timer | undefined;
  private timerAt = Number.POSITIVE_INFINITY;

  constructor(private readonly clock: Clock) {}

  add(deadline: Deadline): void {
    this.pending.add(deadline);
    if (deadline.at < this.timerAt) this.wakeAt(deadline.at);
  }

  /** `false` if it has expired. */
  remove(deadline: Deadline): boolean {
    return this.pending.delete(deadline);
  }

  /** Expires them all now. */
  close(): void {
    this.timer?.cancel();
    for (const deadline of this.pending) deadline.expire();
    this.pending.clear();
  }

  private wakeAt(time: number): void {
    this.timer?.cancel();
    this.timerAt = time;
    this.timer = this.clock.after(Math.max(0, time - this.clock.now()), () => this.review());
  }

  private review(): void {
    const now = Math.max(this.clock.now(), this.timerAt);
    const stalled = now > this.timerAt + STALL_MS;
    let next = Number.POSITIVE_INFINITY;
    for (const deadline of this.pending) {
      if (deadline.at <= now && (stalled || deadline.isQueued())) {
        deadline.at = now + deadline.graceMs;
        deadline.graceMs = 0;
      }
      if (deadline.at > now) next = Math.min(next, deadline.at);
      else if (this.remove(deadline)) deadline.expire();
    }
    this.timerAt = Number.POSITIVE_INFINITY;
    if (next < this.timerAt) this.wakeAt(next);
  }
}
