import type { Clock } from '../clock.js';
import { retryPause } from '../deadline.js';
import { retryAfterMs } from '../model/error-class.js';
import type { Parts } from '../model/part.js';
import type { Schema } from '../model/schema.js';

const FAILURES_BEFORE_PAUSE = 5;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 10_000;
const LONGEST_RETRY_AFTER_MS = 3_600_000;
/** While a whole scope fails, that says little about one identity. */
const LONGEST_THROTTLED_PAUSE_MS = 1000;
const FORGET_AFTER_MS = 60_000;
const MOST_REMEMBERED = 10_000;

/** A scope's counts fade by this time constant. */
const WINDOW_MS = 500;
/** Loads per window that go through however many fail: the probes, and the room for a few bad rows. */
const ALLOWANCE = 10;

/** One identity's failures in a row. */
interface Streak {
  failures: number;
  failedAt: number;
  until: number;
}

/** One scope's recent loads. `lost` are those that failed or were held back. */
interface Tally {
  succeeded: number;
  lost: number;
  at: number;
}

/**
 * Spares an origin that keeps failing, without becoming the outage. An identity that keeps failing gets a pause. When
 * many fail, their scope is throttled to twice the loads that succeed, so the origin gets all that it can take and
 * recovers by itself. It is kept per scope, since one tenant's 429 says nothing about another's.
 */
export class Backoff {
  private readonly streaks = new Map<string, Streak>();
  private readonly tallies = new Map<string, Tally>();

  constructor(
    private readonly schema: Schema,
    private readonly clock: Clock,
  ) {}

  /** How long this identity's pause still lasts. */
  pauseMs(parts: Parts): number {
    if (this.streaks.size === 0) return 0;
    return Math.max(0, (this.streaks.get(this.schema.identity(parts))?.until ?? -Infinity) - this.clock.now());
  }

  /** 0 if a load may go now; else how long its caller had better wait. */
  admit(parts: Parts): number {
    const pauseMs = this.pauseMs(parts);
    const tally = pauseMs > 0 ? undefined : this.tallyOf(parts);
    if (tally === undefined || !isThrottled(tally)) return pauseMs;
    if (this.clock.random() * (tally.succeeded + tally.lost) < 2 * tally.succeeded + ALLOWANCE) return 0;
    tally.lost++;
    return FIRST_PAUSE_MS;
  }

  succeeded(parts: Parts): void {
    const tally = this.tallyOf(parts);
    if (tally !== undefined) tally.succeeded++;
    // A load that was already under way does not cancel a pause.
    if (this.streaks.size > 0 && this.pauseMs(parts) === 0) this.streaks.delete(this.schema.identity(parts));
  }

  failed(parts: Parts, error: unknown): void {
    const { clock, schema } = this;
    const now = clock.now();
    const known = this.streaks.get(schema.identity(parts));
    const streak =
      known && now < known.until + FORGET_AFTER_MS ? known : { failures: 0, failedAt: -Infinity, until: now };
    const tally = this.tallyOf(parts) ?? { succeeded: 0, lost: 0, at: now };
    // One identity that fails again and again is no evidence against its scope.
    if (now - streak.failedAt > WINDOW_MS) {
      tally.lost++;
      streak.failedAt = now;
    }
    const retry = ++streak.failures - FAILURES_BEFORE_PAUSE;
    const longestMs = isThrottled(tally) ? LONGEST_THROTTLED_PAUSE_MS : LONGEST_PAUSE_MS;
    const pauseMs = retry < 0 ? 0 : retryPause(clock, retry, FIRST_PAUSE_MS, longestMs);
    const askedMs = Math.min(LONGEST_RETRY_AFTER_MS, retryAfterMs(error, clock.wallTime()));
    streak.until = Math.max(streak.until, now + Math.max(pauseMs, askedMs));
    remember(this.streaks, schema.identity(parts), streak);
    remember(this.tallies, schema.scopeText(parts), tally);
  }

  reset(): void {
    this.streaks.clear();
    this.tallies.clear();
  }

  private tallyOf(parts: Parts): Tally | undefined {
    if (this.tallies.size === 0) return undefined;
    const scope = this.schema.scopeText(parts);
    const tally = this.tallies.get(scope);
    if (tally === undefined) return undefined;
    const now = this.clock.now();
    const left = Math.exp((tally.at - now) / WINDOW_MS);
    Object.assign(tally, { succeeded: tally.succeeded * left, lost: tally.lost * left, at: now });
    if (tally.lost > 0.1) return tally;
    this.tallies.delete(scope);
    return undefined;
  }
}

function isThrottled({ succeeded, lost }: Tally): boolean {
  return lost > succeeded + ALLOWANCE;
}

function remember<T>(records: Map<string, T>, key: string, record: T): void {
  if (records.size >= MOST_REMEMBERED && !records.has(key)) records.clear();
  records.set(key, record);
}
