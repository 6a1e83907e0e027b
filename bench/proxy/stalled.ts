// The command's peak resident memory while clients ask for large responses and read none of them. They come
// when its memory is already full.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { listen } from '../http/load.js';
import { readWhole, startProxy } from './command.js';

export const CLIENTS = 1000;
export const MEMORY_MB = 64;
export const TRANSIT_MB = 64;
const MB = 2 ** 20;
/** The run ends when every client has its head and memory has not grown for this long. */
const SETTLED_MS = 3000;

export interface Stall {
  readonly bytes: number;
  readonly cacheControl: string;
  /** Sent without a length. */
  readonly chunked?: boolean;
  /** All clients ask for one URL. */
  readonly sameUrl?: boolean;
  /** For this many clients the response is read whole just before they ask, so that they stall on a hit. */
  readonly storedFirst?: number;
}

/** Asks, takes the response's first bytes, and then no more. */
async function stall(socket: Socket, url: URL): Promise<void> {
  socket.write(`GET ${url.pathname} HTTP/1.1\r\nHost: ${url.host}\r\n\r\n`);
  await once(socket, 'readable');
  const status = String(socket.read(12));
  if (status !== 'HTTP/1.1 200') throw new Error(`A client got ${status}.`);
}

export async function peakWhileStalled({
  bytes,
  cacheControl,
  chunked,
  sameUrl,
  storedFirst = 0,
}: Stall): Promise<number> {
  const body = Buffer.alloc(bytes, 'x');
  const fields = { 'cache-control': cacheControl, ...(!chunked && { 'content-length': bytes }) };
  const earlier = { 'cache-control': 'public, max-age=3600', 'content-length': bytes };
  const origin = createServer((req, res) =>
    res.writeHead(200, req.url?.startsWith('/files/') ? fields : earlier).end(body),
  );
  const limits = ['--memory', `${MEMORY_MB}MB`, '--max-transit', `${TRANSIT_MB}MB`];
  const { url, metric, stop } = await startProxy(await listen(origin), limits);
  const peakMegabytes = async (): Promise<number> => (await metric('safehit_proxy_peak_resident_memory_bytes')) / MB;
  const sockets: Socket[] = [];
  try {
    for (let filled = 0; filled < MEMORY_MB * MB; filled += bytes) await readWhole(new URL(`/earlier/${filled}`, url));
    const heads: Promise<void>[] = [];
    for (let client = 0; client < CLIENTS; client++) {
      const file = new URL(`/files/${sameUrl ? 0 : client}`, url);
      if (client < storedFirst) await readWhole(file);
      const socket = connect(Number(url.port), url.hostname).on('error', () => {});
      sockets.push(socket);
      await once(socket, 'connect');
      heads.push(stall(socket, file));
      if (client < storedFirst) await heads[client];
    }
    await Promise.all(heads);
    for (let peak = await peakMegabytes(), before = 0; ; before = peak, peak = await peakMegabytes()) {
      if (!(peak - before >= 1)) return peak;
      await sleep(SETTLED_MS);
    }
  } finally {
    stop();
    for (const socket of sockets) socket.destroy();
    origin.close().closeAllConnections();
  }
}
