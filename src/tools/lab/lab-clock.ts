import type { Clock, Timer } from '../../core/clock.js';
import { TimerQueue } from '../../testing/timer-queue.js';
import { VirtualClock } from '../../testing/virtual-clock.js';

/** Time is kept in whole microseconds, so that 0.1 + 0.2 and 0.3 are one instant. */
const TICKS_PER_MS = 1000;
export const TICK_MS = 1 / TICKS_PER_MS;

export const toResolution = (ms: number): number => Math.round(ms * TICKS_PER_MS) / TICKS_PER_MS;

/**
 * A duration for the engine to add to the time and wait for. 0.1 + 0.2 lies just past the tick 0.3, and the engine
 * would wait one more; a hair less never does.
 */
export const toDeadline = (ms: number): number => toResolution(ms) - TICK_MS / 100;

// A timer's place in the queue is twice its tick, plus its phase.
const ENGINE_PHASE = 0;
const ORIGIN_PHASE = 1;

/** A virtual clock with the manifest's order within one instant: faults, the engine's timers, the origin's, requests. */
export class LabClock implements Clock {
  private tick = 0;
  private readonly seeded = new VirtualClock();
  private readonly queue = new TimerQueue();
  private readonly deferred: (() => void)[] = [];

  now(): number {
    return this.tick / TICKS_PER_MS;
  }

  wallTime(): number {
    return this.seeded.wallTime() + this.now();
  }

  random(): number {
    return this.seeded.random();
  }

  token(): string {
    return this.seeded.token();
  }

  after(delayMs: number, task: () => void): Timer {
    return this.add(delayMs, ENGINE_PHASE, task);
  }

  /** Like `after`, but behind the engine's timers of that instant: a takeover precedes a load that ends with it. */
  afterEngine(delayMs: number, task: () => void): Timer {
    return this.add(delayMs, ORIGIN_PHASE, task);
  }

  defer(task: () => void): void {
    this.deferred.push(task);
  }

  /**
   * Takes one step towards an event at `ms`, and returns `false` on arrival. The timers of that very instant precede
   * a request, and follow a fault.
   */
  stepTowards(ms: number, withItsTimers: boolean): boolean {
    const tick = Math.round(ms * TICKS_PER_MS);
    if (this.step(2 * tick + (withItsTimers ? ORIGIN_PHASE : ENGINE_PHASE - 1))) return true;
    this.tick = tick;
    return false;
  }

  /** Runs the deferred tasks, or else the next timer. Returns whether there was any. */
  step(last = Infinity): boolean {
    if (this.deferred.length > 0) {
      for (const task of this.deferred.splice(0)) task();
      return true;
    }
    const timer = this.queue.takeDue(last);
    if (timer === undefined) return false;
    this.tick = Math.floor(timer.at / 2);
    timer.task();
    return true;
  }

  private add(delayMs: number, phase: number, task: () => void): Timer {
    const ticks = delayMs > 0 ? Math.max(1, Math.round(delayMs * TICKS_PER_MS)) : 0;
    return this.queue.add(2 * (this.tick + ticks) + phase, task);
  }
}

const RESOLVED = Promise.resolve();

/**
 * Calls `step` until it returns `false`, and in between lets the engine finish all that takes no time. For promises a
 * tick will do: queued from a microtask, it runs only once that queue is empty. An engine that `queuesTicks` of its
 * own needs a whole turn of the event loop, which is slower; otherwise the clock would move on ahead of them.
 */
export function stepByStep(step: () => boolean, queuesTicks: boolean): Promise<void> {
  return new Promise((resolve, reject) => {
    const queueTick = (): void => process.nextTick(next);
    const whenSettled = queuesTicks ? () => setImmediate(next) : () => RESOLVED.then(queueTick);
    const next = (): void => {
      try {
        if (step()) void whenSettled();
        else resolve();
      } catch (error) {
        reject(error);
      }
    };
    void whenSettled();
  });
}
