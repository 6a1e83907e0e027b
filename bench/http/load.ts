// The load comes from the benchmark's own process, so that a contender's CPU time is its server's alone.
import { once } from 'node:events';
import { createServer, get, type Server } from 'node:http';
import { type AddressInfo, connect, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import type { Round } from '../harness/index.js';

export const URLS = 50;
export const FIELDS = {
  'content-type': 'application/octet-stream',
  'cache-control': 'public, max-age=3600',
  etag: '"5d41402abc4b2a76"',
};

const CONNECTIONS = 16;
const ROUND_MS = 80;
/** Of CPU time, so that the compiler has settled however busy the machine is. */
const WARM_UP_MS = 600;
const pools = new Map<number, Socket[]>();

export async function listen(server: Server): Promise<number> {
  server.keepAliveTimeout = 65_000;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

/** One request at a time on a kept connection, until `end`. Every response must be a 200 of `size` bytes. */
function drive(socket: Socket, port: number, size: number, end: number, first: number): Promise<number> {
  return new Promise((resolve, reject) => {
    let count = 0;
    let missing = 0;
    const ask = (): void => {
      const path = `/items/${(first + count) % URLS}`;
      socket.write(
        `GET ${path} HTTP/1.1\r\nHost: 127.0.0.1:${port}\r\nUser-Agent: bench\r\nAccept: */*\r\nConnection: keep-alive\r\n\r\n`,
      );
    };
    const receive = (chunk: Buffer): void => {
      if (missing === 0) {
        const head = chunk.toString('latin1', 0, chunk.indexOf('\r\n\r\n') + 4);
        if (!head.startsWith('HTTP/1.1 200') || !head.toLowerCase().includes(`content-length: ${size}\r`)) {
          reject(new Error(`Unexpected response:\n${head}`));
        }
        missing = head.length + size;
      }
      missing -= chunk.length;
      if (missing > 0) return;
      count++;
      if (performance.now() < end) ask();
      else resolve(socket.off('data', receive) && count);
    };
    socket.on('data', receive);
    ask();
  });
}

/** Starts the load generator, and returns what stops it. */
export async function startLoad(): Promise<() => void> {
  const control = createServer(async (req, res) => {
    const [port, size, ms] = (req.url as string).split('/').slice(1).map(Number);
    const sockets =
      pools.get(port) ?? Array.from({ length: CONNECTIONS }, () => connect(port, '127.0.0.1').on('error', () => {}));
    pools.set(port, sockets);
    const end = performance.now() + ms;
    const counts = await Promise.all(sockets.map((socket, i) => drive(socket, port, size, end, i * 3)));
    res.end(String(counts.reduce((sum, count) => sum + count)));
  });
  process.env.LOAD_PORT = String(await listen(control));
  return () => control.close().closeAllConnections();
}

/** A round that gives requests per second of this process's CPU time, user and system. */
export function perCpuSecond(work: (ms: number) => Promise<number>, originCalls: () => number = () => 0): Round {
  let warm = false;
  return async () => {
    const start = process.cpuUsage();
    while (!warm && process.cpuUsage(start).user < WARM_UP_MS * 1000) await work(150);
    warm = true;
    const calls = originCalls();
    const before = process.cpuUsage();
    const count = await work(ROUND_MS);
    const { user, system } = process.cpuUsage(before);
    if (originCalls() !== calls) throw new Error('Not every request was a hit.');
    return count / ((user + system) / 1e6);
  };
}

export async function serverRound(port: number, size: number, originCalls?: () => number): Promise<Round> {
  for (let i = 0; i < URLS; i++) await read(`http://127.0.0.1:${port}/items/${i}`);
  return perCpuSecond(
    async (ms) => Number(await read(`http://127.0.0.1:${process.env.LOAD_PORT}/${port}/${size}/${ms}`)),
    originCalls,
  );
}

async function read(url: string): Promise<string> {
  const [response] = await once(get(url), 'response');
  return text(response);
}
