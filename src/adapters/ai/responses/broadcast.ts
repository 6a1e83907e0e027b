import { SafehitError } from '../../../index.js';

/** An answer is held whole while it streams, for callers that join late, so an endless one must be stopped. */
const MAX_ANSWER_BYTES = 256 * 2 ** 20;

/** Reads `source` to its end and hands each piece to `take`, which returns the piece's size in bytes. */
export async function drain<Piece>(source: ReadableStream<Piece>, take: (piece: Piece) => number): Promise<void> {
  let bytes = 0;
  for await (const piece of source) {
    bytes += take(piece);
    if (bytes <= MAX_ANSWER_BYTES) continue;
    throw new SafehitError('SAFEHIT_ANSWER_TOO_LARGE', "The provider's answer passed 256 MB; limit its output tokens.");
  }
}

/** One caller's hold on a broadcast. */
export interface Listener {
  /** Aborts when the caller has gone. */
  readonly signal: AbortSignal | undefined;
  /** The stream ends only after this, so that a caller who has seen the end finds the answer stored. */
  readonly settled?: Promise<unknown>;
  leave?(reason: unknown): void;
}

/** One stream for any number of callers. Each reads it from its first piece, at its own pace. */
export class Broadcast<Piece> {
  private ending: { readonly failed: boolean; readonly error?: unknown } | undefined = undefined;
  private sleepers: (() => void)[] = [];

  constructor(
    /** Keeps one caller from changing what another reads. */
    private readonly copy: (piece: Piece) => Piece,
    readonly pieces: Piece[] = [],
  ) {}

  /** A stream of pieces that belong to this caller alone. */
  static replay<Piece>(pieces: Piece[], signal: AbortSignal | undefined): ReadableStream<Piece> {
    const broadcast = new Broadcast((piece) => piece, pieces);
    broadcast.ending = { failed: false };
    return broadcast.open({ signal });
  }

  async record(source: ReadableStream<Piece>, weigh: (piece: Piece) => number): Promise<void> {
    try {
      await drain(source, (piece) => {
        this.pieces.push(piece);
        this.wake();
        return weigh(piece);
      });
      this.ending = { failed: false };
    } catch (error) {
      this.ending = { failed: true, error };
      throw error;
    } finally {
      this.wake();
    }
  }

  open({ signal, settled, leave }: Listener): ReadableStream<Piece> {
    let next = 0;
    let over = settled === undefined;
    void settled?.then(() => {
      over = true;
      this.wake();
    });
    const pull = async (controller: ReadableStreamDefaultController<Piece>): Promise<void> => {
      // A caller who aborts ends its read, and that wakes this loop.
      while (!signal?.aborted && next === this.pieces.length && !(over && this.ending)) {
        await new Promise<void>((resolve) => this.sleepers.push(resolve));
      }
      signal?.throwIfAborted();
      if (next < this.pieces.length) controller.enqueue(this.copy(this.pieces[next++]));
      else if (this.ending?.failed) controller.error(this.ending.error);
      else controller.close();
    };
    // With nothing queued, a failure cannot discard the pieces that came before it.
    return new ReadableStream({ pull, cancel: (reason) => leave?.(reason) }, { highWaterMark: 0 });
  }

  private wake(): void {
    const { sleepers } = this;
    this.sleepers = [];
    for (const wake of sleepers) wake();
  }
}
