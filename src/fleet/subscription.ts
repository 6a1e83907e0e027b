import type { Clock, Timer } from '../core/clock.js';

const FIRST_RETRY_MS = 1000;
const RETRY_MS = 3000;

/** Whether messages flow. Nothing depends on them but speed, so nothing else would show that they do not. */
export class Subscription {
  isTroubled = false;
  private first: Promise<void> | undefined;
  private failures = 0;
  private attempts = 0;
  private retry: Timer | undefined;
  private closed = false;

  /** `isReachable` says whether the server answers otherwise. If not, that is the news. */
  constructor(
    private readonly clock: Clock,
    private readonly listen: () => Promise<void>,
    private readonly isReachable: () => boolean,
    private readonly onTrouble: (cause: unknown) => void,
  ) {}

  /** Resolves once messages flow, or have failed to. */
  start(): Promise<void> {
    this.first ??= this.check();
    return this.first;
  }

  /** Listens again, and goes on trying until that works. */
  async check(): Promise<void> {
    const attempt = ++this.attempts;
    this.retry?.cancel();
    try {
      await this.listen();
      this.failures = 0;
      this.isTroubled = false;
    } catch (cause) {
      if (this.closed || attempt !== this.attempts) return;
      this.failures = this.isReachable() ? this.failures + 1 : 0;
      if (this.failures > 1 && !this.isTroubled) {
        this.isTroubled = true;
        this.onTrouble(cause);
      }
      this.retry = this.clock.after(this.isTroubled ? RETRY_MS : FIRST_RETRY_MS, () => void this.check(), 'background');
    }
  }

  close(): void {
    this.closed = true;
    this.retry?.cancel();
  }
}
