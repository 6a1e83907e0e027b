// The load comes from the benchmark's own process, so that a contender's CPU time is its server's alone.
import { once } from 'node:events';
import { get, type Server } from 'node:http';
import { type AddressInfo, connect, createServer as createTcpServer, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import type { Round } from '../harness/index.js';

export const URLS = 50;
export const FIELDS = {
  'content-type': 'application/octet-stream',
  'cache-control': 'public, max-age=3600',
  etag: '"5d41402abc4b2a76"',
};

const CONNECTIONS = 100;
const NEVER_WOKEN = new Int32Array(new SharedArrayBuffer(4));
/** Work is counted in requests and CPU time, so that a busy machine makes a run longer and not different. */
const BATCH = 200;
const ROUND_CPU_MS = 30;
const WARM_UP_CPU_MS = 600;

export async function listen(server: Server): Promise<number> {
  server.keepAliveTimeout = 65_000;
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return (server.address() as AddressInfo).port;
}

/** Sends one request on a kept connection. The response must be a 200 of `size` bytes. */
function ask(socket: Socket, port: number, size: number, item: number): Promise<unknown> {
  const fields = `Host: 127.0.0.1:${port}\r\nUser-Agent: bench\r\nAccept: */*\r\nConnection: keep-alive`;
  socket.write(`GET /items/${item % URLS} HTTP/1.1\r\n${fields}\r\n\r\n`);
  return new Promise((resolve, reject) => {
    let missing = 0;
    socket.on('data', function receive(chunk: Buffer) {
      if (missing === 0) {
        const head = chunk.toString('latin1', 0, chunk.indexOf('\r\n\r\n') + 4);
        if (!head.startsWith('HTTP/1.1 200') || !head.toLowerCase().includes(`content-length: ${size}\r`)) {
          reject(new Error(`Unexpected response:\n${head}`));
        }
        missing = head.length + size;
      }
      missing -= chunk.length;
      if (missing === 0) resolve(socket.off('data', receive));
    });
  });
}

/** Starts the load generator, and returns what stops it. */
export async function startLoad(): Promise<() => void> {
  const control = createTcpServer((contender) => {
    let sockets: Socket[] | undefined;
    contender.on('error', () => {});
    contender.on('data', async (order) => {
      const [port, size, total] = String(order).split(' ').map(Number);
      sockets ??= Array.from({ length: CONNECTIONS }, () => connect(port, '127.0.0.1').on('error', () => {}));
      for (let sent = 0; sent < total; sent += CONNECTIONS) {
        const wave = sockets.map((socket, i) => ask(socket, port, size, sent + i));
        // Asleep, so that the server works as a saturated one does, and does not pay to wake this process each time.
        Atomics.wait(NEVER_WOKEN, 0, 0, 1);
        await Promise.all(wave);
      }
      contender.write('done');
    });
  });
  await once(control.listen(0, '127.0.0.1'), 'listening');
  process.env.LOAD_PORT = String((control.address() as AddressInfo).port);
  return () => control.close();
}

/** A round that gives requests per second of this process's CPU time, user and system. */
export function perCpuSecond(work: (count: number) => Promise<unknown>, originCalls: () => number = () => 0): Round {
  async function rateOver(cpuMs: number): Promise<number> {
    const before = process.cpuUsage();
    for (let count = BATCH; ; count += BATCH) {
      await work(BATCH);
      const { user, system } = process.cpuUsage(before);
      if (user + system >= cpuMs * 1000) return count / ((user + system) / 1e6);
    }
  }
  let warm = false;
  return async () => {
    // Also after the other contenders' turns, which leave the processor's caches cold.
    await rateOver(warm ? 0 : WARM_UP_CPU_MS);
    warm = true;
    const calls = originCalls();
    const rate = await rateOver(ROUND_CPU_MS);
    if (originCalls() !== calls) throw new Error('Not every request was a hit.');
    return rate;
  };
}

export async function serverRound(port: number, size: number, originCalls?: () => number): Promise<Round> {
  for (let i = 0; i < URLS; i++) await read(`http://127.0.0.1:${port}/items/${i}`);
  // Over a plain socket, which leaves the HTTP code that is being measured as the server alone has used it.
  const control = connect(Number(process.env.LOAD_PORT), '127.0.0.1');
  return perCpuSecond((count) => {
    control.write(`${port} ${size} ${count}`);
    return once(control, 'data');
  }, originCalls);
}

async function read(url: string): Promise<string> {
  const [response] = await once(get(url), 'response');
  return text(response);
}
