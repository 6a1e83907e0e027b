const LEAST_FAILURES = 3;
const LEAST_DURATION_MS = 1000;
/** An answer counts only this long after a failure: a full server still reads, and other shards still answer. */
const QUIET_MS = 2000;

/** Tells trouble with the entries from the odd failure. */
export class EntryHealth {
  isTroubled = false;
  private failures = 0;
  private firstAt = 0;
  private lastAt = 0;

  constructor(private readonly clock: { now(): number }) {}

  /** Returns whether trouble begins with this failure. */
  failed(): boolean {
    this.lastAt = this.clock.now();
    if (this.failures++ === 0) this.firstAt = this.lastAt;
    if (this.isTroubled || this.failures < LEAST_FAILURES) return false;
    this.isTroubled = this.lastAt - this.firstAt >= LEAST_DURATION_MS;
    return this.isTroubled;
  }

  answered(): void {
    if (this.failures > 0 && this.clock.now() - this.lastAt >= QUIET_MS) this.reset();
  }

  reset(): void {
    this.failures = 0;
    this.isTroubled = false;
  }
}
