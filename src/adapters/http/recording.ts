import { finished, Readable } from 'node:stream';
import { type Clock, SafehitError, type Timer } from '../../index.js';
import type { Body } from './rules/answers.js';

/** How long readers that take nothing may hold up others that are ready, once the body is no longer kept. */
const STALL_MS = 10_000;

export function toReadable(body: Exclude<Body, Uint8Array>): Readable {
  return body instanceof Readable ? body : Readable.fromWeb(body);
}

/** Lets go of a body that nobody will read. */
export function discard(body: Body): void {
  if (body instanceof Readable) body.destroy();
  else if (!(body instanceof Uint8Array)) body.cancel().catch(() => {});
}

/** Joins chunks in memory of their own: a slice of Node's buffer pool would keep the whole pool alive. */
export function joinChunks(chunks: readonly Uint8Array[], length: number): Uint8Array {
  const bytes = Buffer.allocUnsafeSlow(length);
  let offset = 0;
  for (const chunk of chunks) {
    bytes.set(chunk, offset);
    offset += chunk.length;
  }
  return bytes;
}

/**
 * Keeps a body while it streams to any number of readers. While it is being kept, the origin sets the pace, and the
 * readers' queues share the kept chunks. Past the limit nothing is kept, and the slowest reader sets the pace.
 */
export class Recording {
  /** The whole body, or `undefined` once it is clear that it will not be kept. Rejects if the origin breaks off. */
  readonly bytes: Promise<Uint8Array | undefined>;
  private settle!: (bytes: Uint8Array | undefined) => void;
  private chunks: Uint8Array[] | undefined = [];
  private length = 0;
  private ended = false;
  private readonly readers = new Set<Readable>();
  private readonly full = new Set<Readable>();
  private stall: Timer | undefined;

  constructor(
    private readonly source: Readable,
    private readonly maxBytes: number,
    private readonly clock: Clock,
  ) {
    this.bytes = new Promise((resolve, reject) => {
      this.settle = resolve;
      finished(source, { writable: false }, (error) => {
        this.ended = true;
        this.stall?.cancel();
        if (error) {
          this.chunks = undefined;
          reject(error);
        } else {
          resolve(this.chunks && joinChunks(this.chunks, this.length));
        }
        for (const reader of this.readers) {
          if (error) reader.destroy(error);
          else reader.push(null);
        }
      });
    });
    source.on('data', (chunk: Uint8Array) => this.take(chunk));
  }

  /** The body from its first byte, or `undefined` if that is gone. */
  open(): Readable | undefined {
    if (this.chunks === undefined) return undefined;
    const reader: Readable = new Readable({
      read: () => {
        this.full.delete(reader);
        this.pace();
      },
      destroy: (error, done) => {
        this.readers.delete(reader);
        this.full.delete(reader);
        this.pace();
        done(error);
      },
    });
    // The origin may break off before the adapter listens, which then finds the stream destroyed.
    reader.on('error', () => {});
    for (const chunk of this.chunks) reader.push(chunk);
    if (this.ended) reader.push(null);
    else this.readers.add(reader);
    return reader;
  }

  /** Stops keeping the body. Readers go on. */
  abandon(): void {
    this.chunks = undefined;
    this.settle(undefined);
    this.pace();
  }

  private take(chunk: Uint8Array): void {
    this.length += chunk.length;
    this.chunks?.push(chunk);
    for (const reader of this.readers) {
      this.full.add(reader);
      if (reader.push(chunk)) this.full.delete(reader);
    }
    if (this.length > this.maxBytes) this.abandon();
    else this.pace();
  }

  private pace(): void {
    if (this.chunks !== undefined || this.ended) return;
    if (this.readers.size === 0) this.source.destroy();
    else if (this.full.size > 0) this.source.pause();
    else this.source.resume();

    if (this.full.size > 0 && this.full.size < this.readers.size) {
      this.stall ??= this.clock.after(STALL_MS, () => this.cutStalled(), 'background');
    } else {
      this.stall?.cancel();
      this.stall = undefined;
    }
  }

  private cutStalled(): void {
    const message = 'The response was cut off, because it was not read while other callers waited for the same stream.';
    for (const reader of [...this.full]) reader.destroy(new SafehitError('SAFEHIT_HTTP_STALLED', message));
  }
}
