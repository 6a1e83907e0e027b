import type { Clock } from '../clock.js';
import { isRateLimit, retryAfterMs } from '../model/error-class.js';
import { SafehitError } from '../model/errors.js';
import type { Parts } from '../model/part.js';
import type { Schema } from '../model/schema.js';

const FAILURES_BEFORE_BACKOFF = 5;
const FIRST_PAUSE_MS = 100;
const LONGEST_PAUSE_MS = 10_000;
const LONGEST_RETRY_AFTER_MS = 3_600_000;
const FORGET_AFTER_MS = 60_000;
const MAX_SCOPES = 10_000;

interface Streak {
  failures: number;
  pauses: number;
  until: number;
  /** While every failure has been for one identity, its hash: one bad row must not close the origin to the rest. */
  only: number | undefined;
}

/** Spares an origin that keeps failing. It is kept per scope, since one tenant's 429 says nothing about another's. */
export class Backoff {
  private readonly streaks = new Map<string, Streak>();

  constructor(
    private readonly schema: Schema,
    private readonly clock: Clock,
  ) {}

  /** How long loads of this identity must still wait. */
  remainingMs(parts: Parts, hash: number): number {
    if (this.streaks.size === 0) return 0;
    const streak = this.streaks.get(this.schema.scopeText(parts));
    if (streak === undefined || (streak.only !== undefined && streak.only !== hash)) return 0;
    return Math.max(0, streak.until - this.clock.now());
  }

  check(parts: Parts, hash: number): void {
    const wait = Math.ceil(this.remainingMs(parts, hash));
    if (wait === 0) return;
    const message = `${this.schema.name}: the origin keeps failing or asked for a pause; it is next tried in ${wait} ms.`;
    throw Object.assign(new SafehitError('SAFEHIT_BACKOFF', message), { retryAfterMs: wait });
  }

  succeeded(parts: Parts, hash: number): void {
    if (this.streaks.size === 0) return;
    const scope = this.schema.scopeText(parts);
    const streak = this.streaks.get(scope);
    if (streak === undefined) return;
    // A load that was already under way does not cancel a pause, and another identity's does not cure a bad one.
    const over = this.clock.now() - streak.until;
    if (over >= (streak.only === undefined || streak.only === hash ? 0 : FORGET_AFTER_MS)) this.streaks.delete(scope);
  }

  failed(parts: Parts, hash: number, error: unknown): void {
    const now = this.clock.now();
    const scope = this.schema.scopeText(parts);
    let streak = this.streaks.get(scope);
    if (streak === undefined || now > streak.until + FORGET_AFTER_MS) {
      if (this.streaks.size >= MAX_SCOPES) this.streaks.clear();
      streak = { failures: 0, pauses: 0, until: now, only: hash };
      this.streaks.set(scope, streak);
    }
    if (streak.only !== undefined && streak.only !== hash) {
      // What one identity's failures built up is no evidence against the whole scope.
      Object.assign(streak, { failures: 1, pauses: 0, until: now, only: undefined });
    }
    let pause = Math.min(LONGEST_RETRY_AFTER_MS, retryAfterMs(error, this.clock.wallTime()));
    if (pause > 0 && isRateLimit(error)) streak.only = undefined;
    if (++streak.failures >= FAILURES_BEFORE_BACKOFF && now >= streak.until) {
      const longest = Math.min(LONGEST_PAUSE_MS, FIRST_PAUSE_MS * 2 ** streak.pauses++);
      pause = Math.max(pause, longest * (1 - this.clock.random() / 2));
    }
    streak.until = Math.max(streak.until, now + pause);
  }

  reset(): void {
    this.streaks.clear();
  }
}
