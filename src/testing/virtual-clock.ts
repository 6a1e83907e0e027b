import { type Clock, systemClock, type Timer } from '../core/clock.js';
import { checkOptionNames } from '../core/model/check.js';
import { scramble } from '../core/model/hash.js';
import { type Duration, parseDuration } from '../core/model/units.js';
import { TimerQueue } from './timer-queue.js';

export interface VirtualClockOptions {
  /** The same seed gives the same jitter and the same tokens. Default 1. */
  seed?: number;
  /** What `wallTime()` starts at, in milliseconds since 1970. Default: the start of 2030. */
  wallTime?: number;
}

/**
 * A clock that moves only when told to, with seeded randomness.
 *
 * @example
 * const clock = new VirtualClock();
 * const cache = createCache({ clock });
 * await clock.advance('10m');
 */
export class VirtualClock implements Clock {
  private time = 0;
  private state: number;
  private readonly startedAt: number;
  private readonly timers = new TimerQueue();

  constructor(options: VirtualClockOptions = {}) {
    checkOptionNames(options, ['seed', 'wallTime'], 'VirtualClock');
    this.state = options.seed ?? 1;
    this.startedAt = options.wallTime ?? Date.UTC(2030, 0);
  }

  now(): number {
    return this.time;
  }

  wallTime(): number {
    return this.startedAt + this.time;
  }

  /** Timers for one moment run in the order in which they were set. */
  after(delayMs: number, task: () => void): Timer {
    return this.timers.add(this.time + Math.max(0, delayMs), task);
  }

  /** No time passes, so the task runs without a call of `advance`. */
  defer(task: () => void): void {
    // A tick that is queued from a microtask runs only once the microtask queue is empty.
    void Promise.resolve().then(() => process.nextTick(task));
  }

  random(): number {
    this.state = (this.state + 0x9e3779b9) | 0;
    return (scramble(this.state) >>> 0) / 2 ** 32;
  }

  token(): string {
    const word = (): string => (this.random() * 2 ** 32).toString(16).padStart(8, '0');
    return word() + word() + word() + word();
  }

  /** Resolves when the clock has been advanced by `duration`. It stands in for a slow origin. */
  sleep(duration: Duration): Promise<void> {
    return new Promise((resolve) => this.after(parseDuration(duration, 'sleep: the duration'), resolve));
  }

  /** Moves time on, running each timer at its moment and letting promises settle in between. */
  async advance(duration: Duration): Promise<void> {
    const end = this.time + parseDuration(duration, 'advance: the duration');
    await this.settle();
    for (let timer = this.timers.takeDue(end); timer !== undefined; timer = this.timers.takeDue(end)) {
      this.time = Math.max(this.time, timer.at);
      timer.task();
      await this.settle();
    }
    this.time = Math.max(this.time, end);
  }

  /** Moves time on at once and runs nothing, as a blocked event loop does. */
  jump(duration: Duration): void {
    this.time += parseDuration(duration, 'jump: the duration');
  }

  /** Resolves when all that can happen without time or I/O has happened. */
  settle(): Promise<void> {
    return new Promise((resolve) => systemClock.defer(resolve));
  }
}
