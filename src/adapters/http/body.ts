import { PassThrough, pipeline, Readable } from 'node:stream';
import { FanOut, ignore } from '../../core/port.js';
import { type Clock, SafehitError } from '../../index.js';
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

/** A body that streams to any number of readers, and is kept up to a limit. */
export interface SharedBody {
  /** The whole body, or `undefined` once it is clear that it will not be kept. Rejects if the origin breaks off. */
  readonly bytes: Promise<Uint8Array | undefined>;
  /** The body from its first byte, or `undefined` if that is gone. */
  open(): Readable | undefined;
  /** Stops keeping the body. Readers go on. */
  abandon(): void;
}

export function share(source: Readable, maxBytes: number, clock: Clock): SharedBody {
  const stall = { clock, afterMs: STALL_MS, error: stalled };
  const fanOut = new FanOut<Uint8Array>({ stall, hangUp: () => source.destroy() });
  // As objects, since iterating over bytes would copy all the chunks that wait into one.
  const chunks = pipeline(source, new PassThrough({ objectMode: true, highWaterMark: 1 }), (error) => {
    if (error) fanOut.fail(error);
  });
  let length = 0;
  const kept = fanOut.record(chunks, (chunk) => {
    length += chunk.length;
    if (length > maxBytes) fanOut.abandon();
  });
  return {
    bytes: kept.then((all) => all && joinChunks(all, length)),
    open: () => (fanOut.isJoinable && !chunks.errored ? readerOf(fanOut) : undefined),
    abandon: () => fanOut.abandon(),
  };
}

function readerOf(fanOut: FanOut<Uint8Array>): Readable {
  const fail = (error: unknown): void => void reader.destroy(error as Error);
  const chunks = fanOut.subscribe(fail);
  const reader: Readable = new Readable({
    read: () => void chunks.next().then(({ done, value }) => reader.push(done ? null : value), fail),
    destroy(error, done) {
      void chunks.return();
      done(error);
    },
  });
  // The origin may break off before the adapter listens, which then finds the stream destroyed.
  reader.on('error', ignore);
  // Until its buffer is full, a reader that has not begun holds nobody up.
  reader.read(0);
  return reader;
}

function stalled(): SafehitError {
  const message = 'The response was cut off, because it was not read while other callers waited for the same stream.';
  return new SafehitError('SAFEHIT_HTTP_STALLED', message);
}
