import type { Clock } from '../core/clock.js';
import { SafehitError } from '../core/model/errors.js';

/** The bytes that may be on their way to and from one server. Whatever shares the connection waits behind them. */
const WINDOW_BYTES = 4 * 2 ** 20;
/** No operation counts for less, which bounds their number too. */
const LEAST_BYTES = 8 * 2 ** 10;
const LONGEST_WAIT_MS = 10_000;

interface Waiting {
  readonly bytes: number;
  readonly since: number;
  next: Waiting | undefined;
  start(): void;
  reject(error: Error): void;
}

/**
 * Paces the operations on one server, in order. A burst waits here, where no deadline runs yet, and not in a socket,
 * where it would miss its deadlines and hold up the renewal of the coherence lease.
 */
export class SendWindow {
  private bytes = 0;
  private first: Waiting | undefined = undefined;
  private last: Waiting | undefined = undefined;

  constructor(private readonly clock: Clock) {}

  /** `send` must settle within a deadline. It is told the bytes on their way, its own included. */
  run<T>(size: number, send: (bytesOnTheWay: number) => Promise<T>, priority?: 'urgent'): Promise<T> {
    const bytes = Math.max(size, LEAST_BYTES);
    if (this.first === undefined && this.hasRoom(bytes)) return this.start(bytes, send);
    return new Promise((resolve, reject) => {
      const start = (): void => resolve(this.start(bytes, send));
      const waiting: Waiting = { bytes, since: this.clock.now(), next: undefined, start, reject };
      if (this.last === undefined) this.first = this.last = waiting;
      else if (priority === 'urgent') {
        waiting.next = this.first;
        this.first = waiting;
      } else this.last = this.last.next = waiting;
    });
  }

  private hasRoom(bytes: number): boolean {
    return this.bytes === 0 || this.bytes + bytes <= WINDOW_BYTES;
  }

  private start<T>(bytes: number, send: (bytesOnTheWay: number) => Promise<T>): Promise<T> {
    this.bytes += bytes;
    const reply = send(this.bytes);
    const end = (): void => {
      this.bytes -= bytes;
      if (this.first !== undefined) this.advance();
    };
    reply.then(end, end);
    return reply;
  }

  private advance(): void {
    const now = this.clock.now();
    for (let waiting = this.first; waiting !== undefined; waiting = this.first) {
      const isLate = now - waiting.since > LONGEST_WAIT_MS;
      if (!isLate && !this.hasRoom(waiting.bytes)) return;
      this.first = waiting.next;
      if (this.first === undefined) this.last = undefined;
      if (!isLate) waiting.start();
      else waiting.reject(new SafehitError('SAFEHIT_TIMEOUT', "The store's server cannot keep up with this process."));
    }
  }
}
