import { MAX_DRIFT } from './timing.js';

/** A step in the server's time that is smaller than this is not a jump. */
const JUMP_MS = 250;

/**
 * The log server's time against the local monotonic clock, from one reply. The server read its clock somewhere
 * between the question and the answer, so both conversions take the end that makes an instant earlier.
 */
export class ServerTime {
  constructor(
    private readonly time: number,
    private readonly askedAt: number,
    private readonly answeredAt: number,
    /** The local clock, and the sum of its leaps at the question. The server's time may not have made later ones. */
    private readonly local: { readonly suspendedMs?: number } = {},
    private readonly leapt = 0,
  ) {}

  /** Call it before the question, and its result with the time in the answer. */
  static ask(clock: { now(): number; readonly suspendedMs?: number }): (time: number) => ServerTime {
    const askedAt = clock.now();
    const leapt = clock.suspendedMs;
    return (time) => new ServerTime(time, askedAt, clock.now(), clock, leapt);
  }

  toLocal(serverTime: number): number {
    // The server's time is rounded down.
    return this.askedAt + (serverTime - this.time - 1);
  }

  toServer(localTime: number): number {
    return Math.floor(this.time + (localTime - this.answeredAt) - ((this.local.suspendedMs ?? 0) - this.leapt));
  }

  /** Whether more, or less, time has passed on the server than drift explains. */
  jumpedSince(earlier: ServerTime): boolean {
    const passed = this.time - earlier.time;
    const least = (this.askedAt - earlier.answeredAt - (this.leapt - earlier.leapt)) * (1 - MAX_DRIFT);
    const most = (this.answeredAt - earlier.askedAt) / (1 - MAX_DRIFT);
    return passed < least - JUMP_MS || passed > most + JUMP_MS;
  }
}
