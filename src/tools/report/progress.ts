import { type Clock, systemClock } from '../../core/clock.js';
import { printable } from './table.js';

export interface ProgressOutput {
  readonly isTTY?: boolean;
  readonly columns?: number;
  write(text: string): unknown;
}

const CLEAR_LINE = '\r\x1b[K';

/**
 * Says how far a long job has come. A terminal gets one line, rewritten five times a second; a log gets a new line
 * every five seconds. A job that ends sooner prints nothing. It sets no timer, so it works inside a synchronous loop.
 */
export class Progress {
  private readonly everyMs: number;
  private dueAt: number;
  private showing = false;

  constructor(
    private readonly output: ProgressOutput = process.stderr,
    private readonly clock: Pick<Clock, 'now'> = systemClock,
  ) {
    this.everyMs = output.isTTY ? 200 : 5000;
    this.dueAt = clock.now() + this.everyMs;
  }

  /** `share` is the part done, from 0 to 1, where that is known. */
  update(message: string, share?: number): void {
    const now = this.clock.now();
    if (now < this.dueAt) return;
    this.dueAt = now + this.everyMs;
    const line = printable(share === undefined ? message : `${message} (${Math.floor(share * 100)}%)`);
    this.showing = this.output.isTTY === true;
    this.output.write(this.showing ? CLEAR_LINE + line.slice(0, (this.output.columns || 80) - 1) : `${line}\n`);
  }

  /** Clears the line. Call it before printing anything else, also after a failure. */
  done(): void {
    if (this.showing) this.output.write(CLEAR_LINE);
    this.showing = false;
  }
}
