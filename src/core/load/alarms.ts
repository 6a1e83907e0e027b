import type { Clock, Timer } from '../clock.js';
import { detached } from '../detached.js';

/** One deadline, which its owner sets and clears through `Alarms`. */
export class Alarm {
  at = 0;
  background = false;
  /** Its place among the young alarms, or -1. */
  index = -1;
  timer: Timer | undefined = undefined;

  constructor(readonly owner: { ring(now: number): void }) {}

  get isSet(): boolean {
    return this.index >= 0 || this.timer !== undefined;
  }
}

/**
 * Deadlines that cost no timer unless they are needed: most are cleared before the event loop has turned. One short
 * timer gives the rest real ones, which keep the process alive for exactly as long as somebody waits.
 */
export class Alarms {
  private readonly young: Alarm[] = [];
  private ticking = false;

  constructor(private readonly clock: Clock) {}

  set(alarm: Alarm, at: number): void {
    this.clear(alarm);
    alarm.at = at;
    alarm.index = this.young.push(alarm) - 1;
    if (this.ticking) return;
    this.ticking = true;
    // The timers that it sets serve many requests, so they belong to none.
    this.clock.after(0, () => detached(() => this.tick()));
  }

  clear(alarm: Alarm): void {
    if (alarm.index >= 0) {
      const last = this.young.pop() as Alarm;
      if (last !== alarm) {
        this.young[alarm.index] = last;
        last.index = alarm.index;
      }
      alarm.index = -1;
    } else if (alarm.timer !== undefined) {
      alarm.timer.cancel();
      alarm.timer = undefined;
    }
  }

  private tick(): void {
    this.ticking = false;
    const now = this.clock.now();
    for (const alarm of this.young.splice(0)) {
      alarm.index = -1;
      this.arm(alarm, now);
    }
  }

  private arm(alarm: Alarm, now: number): void {
    const ring = (): void => {
      const later = this.clock.now();
      // Node's timers count whole milliseconds from the start of the turn, so they can be early.
      alarm.timer = undefined;
      if (later < alarm.at) this.arm(alarm, later);
      else alarm.owner.ring(later);
    };
    alarm.timer = this.clock.after(Math.max(0, alarm.at - now), ring, alarm.background ? 'background' : undefined);
  }
}
