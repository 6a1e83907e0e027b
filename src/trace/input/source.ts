import { createReadStream, statSync } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { TraceError } from '../errors.js';
import { endOfLines, LONGEST_ROW_BYTES, type Reader } from './reader.js';
import { LF } from './rows.js';

const CHUNK_BYTES = 2 ** 19;
/** Enough to tell the format and the layout. */
const HEAD_BYTES = 2 ** 16;
const BOM = Buffer.of(0xef, 0xbb, 0xbf);

/** The bytes of a trace, unzipped and without a BOM. */
export interface Source {
  /** Its start, which `feed` also gives. */
  readonly head: Buffer;
  /** Gives `reader` everything. `onChunk` hears the share done, where the size is known. */
  feed(reader: Reader, onChunk: (share: number | undefined) => void): Promise<void>;
  close(): void;
}

type Chunks = AsyncIterator<Buffer>;

/** At least `count` bytes, unless the stream ends first. */
async function take(chunks: Chunks, count: number): Promise<Buffer> {
  const taken: Buffer[] = [];
  for (let length = 0; length < count; ) {
    const { done, value } = await chunks.next();
    if (done) break;
    taken.push(value);
    length += value.length;
  }
  return taken.length === 1 ? taken[0] : Buffer.concat(taken);
}

async function* resumed(first: Buffer, chunks: Chunks): AsyncGenerator<Buffer> {
  for (let chunk = first; chunk.length > 0; chunk = await take(chunks, 1)) yield chunk;
}

async function gunzipped(first: Buffer, chunks: Chunks): Promise<Chunks> {
  const { createGunzip } = await import('node:zlib');
  // A failure anywhere in the pipeline reaches whoever iterates over its end.
  const stream = pipeline(
    Readable.from(resumed(first, chunks), { highWaterMark: 1 }),
    createGunzip({ chunkSize: CHUNK_BYTES }),
    () => {},
  );
  return stream[Symbol.asyncIterator]();
}

/** Gives `reader` all of `parts`, keeping what it could not use yet for the next call. */
export async function feed(reader: Reader, parts: AsyncIterable<Buffer>, onChunk: () => void): Promise<void> {
  let rest: Buffer = Buffer.alloc(0);
  for await (const part of parts) {
    const bytes = rest.length === 0 ? part : Buffer.concat([rest, part]);
    rest = bytes.subarray(reader.read(reader.binary ? bytes : bytes.subarray(0, endOfLines(bytes))));
    if (rest.length > LONGEST_ROW_BYTES) throw reader.stuck();
    onChunk();
  }
  const last = reader.binary ? rest : Buffer.concat([rest, Buffer.of(LF)]);
  if (reader.read(last) < last.length) throw reader.stuck();
  reader.finish?.();
}

const REASONS: Record<string, string> = {
  ENOENT: 'there is no such file',
  EISDIR: 'it is a folder',
  EACCES: 'permission is denied',
  Z_BUF_ERROR: 'the gzip data is cut short',
  Z_DATA_ERROR: 'the gzip data is damaged',
};

/** Opens a file, or standard input for `-`. */
export async function openSource(path: string): Promise<Source> {
  const explain = (error: NodeJS.ErrnoException): never => {
    if (error.errno === undefined) throw error;
    const reason = REASONS[error.code ?? ''] ?? error.message;
    throw new TraceError('SAFEHIT_TRACE_UNREADABLE', `Cannot read ${path}: ${reason}.`, { cause: error });
  };
  const file = path === '-' ? undefined : createReadStream(path, { highWaterMark: CHUNK_BYTES });
  const stream: Readable = file ?? process.stdin;
  let chunks: Chunks = stream[Symbol.asyncIterator]();
  let head = await take(chunks, HEAD_BYTES).catch(explain);
  if (head[0] === 0x1f && head[1] === 0x8b && head[2] === 8) {
    chunks = await gunzipped(head, chunks);
    head = await take(chunks, HEAD_BYTES).catch(explain);
  }
  if (BOM.equals(head.subarray(0, BOM.length))) head = head.subarray(BOM.length);

  const size = file && statSync(path).size;
  return {
    head,
    feed: (reader, onChunk) =>
      feed(reader, resumed(head, chunks), () => onChunk(size ? file.bytesRead / size : undefined)).catch(explain),
    close: () => void stream.destroy(),
  };
}
