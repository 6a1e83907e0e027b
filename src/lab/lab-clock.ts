import type { Timer } from '../clock.js';
import { TimerQueue } from '../testing/timer-queue.js';
import { VirtualClock } from '../testing/virtual-clock.js';

/** Time is kept in whole microseconds, so that 0.1 + 0.2 and 0.3 are one instant. */
const TICKS_PER_MS = 1000;
export const TICK_MS = 1 / TICKS_PER_MS;

export const toResolution = (ms: number): number => Math.round(ms * TICKS_PER_MS) / TICKS_PER_MS;

// A timer's place in the queue is twice its tick, plus its phase.
const ENGINE_PHASE = 0;
const ORIGIN_PHASE = 1;

/** A virtual clock with the manifest's order within one instant: faults, the engine's timers, the origin's, requests. */
export class LabClock extends VirtualClock {
  private tick = 0;
  private readonly queue = new TimerQueue();

  override now(): number {
    return this.tick / TICKS_PER_MS;
  }

  override wallTime(): number {
    return super.wallTime() + this.now();
  }

  override after(delayMs: number, task: () => void): Timer {
    return this.add(delayMs, ENGINE_PHASE, task);
  }

  /** Like `after`, but behind the engine's timers of that instant: a takeover precedes a load that ends with it. */
  afterEngine(delayMs: number, task: () => void): Timer {
    return this.add(delayMs, ORIGIN_PHASE, task);
  }

  /** Runs what precedes an event at `ms`. The timers of that very instant precede a request, and follow a fault. */
  async reach(ms: number, withItsTimers: boolean): Promise<void> {
    const tick = Math.round(ms * TICKS_PER_MS);
    const last = 2 * tick + (withItsTimers ? ORIGIN_PHASE : ENGINE_PHASE - 1);
    do await this.settle();
    while (this.runNext(last));
    this.tick = tick;
  }

  /** Runs timers for as long as `busy` says so. The engine's background timers would go on for ever. */
  async runWhile(busy: () => boolean): Promise<void> {
    do await this.settle();
    while (busy() && this.runNext(Infinity));
  }

  private add(delayMs: number, phase: number, task: () => void): Timer {
    const ticks = delayMs > 0 ? Math.max(1, Math.round(delayMs * TICKS_PER_MS)) : 0;
    return this.queue.add(2 * (this.tick + ticks) + phase, task);
  }

  private runNext(last: number): boolean {
    const timer = this.queue.takeDue(last);
    if (timer === undefined) return false;
    this.tick = Math.floor(timer.at / 2);
    timer.task();
    return true;
  }
}
