import type { Clock, Timer } from './clock.js';

/** How long subscribers that take nothing may hold up others that are ready, once pieces are no longer kept. */
export interface StallRule {
  readonly clock: Clock;
  readonly afterMs: number;
  error(): unknown;
}

/** One pass over a fan-out, from its first piece. One `next` at a time; `return` also ends a pending one. */
export interface Subscription<Piece> extends AsyncIterableIterator<Piece> {
  return(): Promise<IteratorResult<Piece>>;
}

interface Cursor {
  next: number;
  /** Set while it has taken every piece and asks for more. */
  wake: (() => void) | undefined;
  cutOff: { readonly error: unknown } | undefined;
  readonly onFailure: ((error: unknown) => void) | undefined;
}

type Ending = 'complete' | { readonly error: unknown };

const DONE = { done: true, value: undefined } as const;

/**
 * One stream for any number of subscribers. While the pieces are kept, the source sets the pace and anyone may join.
 * After `abandon` the slowest subscriber sets the pace, and the source is hung up when the last one leaves.
 */
export class FanOut<Piece> {
  private pieces: Piece[] = [];
  private isKept = true;
  private ending: Ending | undefined = undefined;
  private readonly cursors = new Set<Cursor>();
  /** How many cursors have a `wake`. */
  private ready = 0;
  private stall: Timer | undefined = undefined;
  private resume: (() => void) | undefined = undefined;
  private onAbandon: (() => void) | undefined = undefined;

  /** `hangUp` must end a pending read of the source, which an iterator's own `return` would wait for. */
  constructor(private readonly options: { readonly stall?: StallRule; hangUp?(): void } = {}) {}

  /**
   * Reads `source`, once. Resolves with all of its pieces, or with `undefined` as soon as they are abandoned.
   * `onPiece` applies the owner's limits: it may call `abandon`, or throw to fail the stream.
   */
  record(source: AsyncIterable<Piece>, onPiece: (piece: Piece) => void): Promise<Piece[] | undefined> {
    return new Promise((resolve, reject) => {
      this.onAbandon = () => resolve(undefined);
      this.relay(source, onPiece).then(() => resolve(this.isKept ? this.pieces : undefined), reject);
    });
  }

  /** Whether `subscribe` can still begin at the first piece. */
  get isJoinable(): boolean {
    return this.isKept;
  }

  /** A failure follows the pieces that came before it. `onFailure` hears of it at once, read or not. */
  subscribe(onFailure?: (error: unknown) => void): Subscription<Piece> {
    if (!this.isKept) throw new Error('The start of this stream is no longer kept.');
    const cursor: Cursor = { next: 0, wake: undefined, cutOff: undefined, onFailure };
    this.cursors.add(cursor);
    return {
      next: () => this.next(cursor),
      return: async () => {
        this.remove(cursor);
        return DONE;
      },
      [Symbol.asyncIterator]() {
        return this;
      },
    };
  }

  /** Stops keeping the pieces. Subscribers go on. */
  abandon(): void {
    this.isKept = false;
    this.onAbandon?.();
    this.pace();
  }

  /** For a source that can fail between reads, which would go unseen while a slow subscriber holds them up. */
  fail(error: unknown): void {
    this.end({ error });
  }

  private async relay(source: AsyncIterable<Piece>, onPiece: (piece: Piece) => void): Promise<void> {
    try {
      for await (const piece of source) {
        this.pieces.push(piece);
        for (const cursor of this.cursors) this.wake(cursor);
        onPiece(piece);
        if (!this.isKept && this.ending === undefined) await this.demand();
      }
      this.end('complete');
    } catch (error) {
      this.fail(error);
    }
    if (typeof this.ending === 'object') throw this.ending.error;
  }

  private end(ending: Ending): void {
    if (this.ending !== undefined) return;
    this.ending = ending;
    this.stall?.cancel();
    this.resume?.();
    for (const cursor of [...this.cursors]) {
      this.wake(cursor);
      if (ending !== 'complete') cursor.onFailure?.(ending.error);
    }
  }

  /** Waits until every subscriber asks for more, and drops what they have all taken. */
  private async demand(): Promise<void> {
    await new Promise<void>((resolve) => {
      this.resume = resolve;
      this.pace();
    });
    if (this.ending !== undefined) return;
    this.pieces = [];
    for (const cursor of this.cursors) cursor.next = 0;
  }

  private async next(cursor: Cursor): Promise<IteratorResult<Piece>> {
    while (this.cursors.has(cursor)) {
      if (cursor.next < this.pieces.length) return { done: false, value: this.pieces[cursor.next++] };
      if (this.ending === 'complete') return DONE;
      if (this.ending !== undefined) throw this.ending.error;
      await new Promise<void>((resolve) => {
        cursor.wake = resolve;
        this.ready++;
        this.pace();
      });
    }
    if (cursor.cutOff !== undefined) throw cursor.cutOff.error;
    return DONE;
  }

  private wake(cursor: Cursor): void {
    if (cursor.wake === undefined) return;
    cursor.wake();
    cursor.wake = undefined;
    this.ready--;
  }

  private remove(cursor: Cursor): void {
    if (!this.cursors.delete(cursor)) return;
    this.wake(cursor);
    this.pace();
  }

  private pace(): void {
    if (this.isKept || this.ending !== undefined) return;
    const { stall: rule, hangUp } = this.options;
    if (this.cursors.size === 0) hangUp?.();
    if (this.ready === this.cursors.size) this.resume?.();

    if (rule !== undefined && this.ready > 0 && this.ready < this.cursors.size) {
      this.stall ??= rule.clock.after(rule.afterMs, () => this.cutStalled(rule), 'background');
    } else {
      this.stall?.cancel();
      this.stall = undefined;
    }
  }

  private cutStalled(rule: StallRule): void {
    for (const cursor of [...this.cursors].filter(({ wake }) => wake === undefined)) {
      cursor.cutOff = { error: rule.error() };
      this.remove(cursor);
      cursor.onFailure?.(cursor.cutOff.error);
    }
  }
}
