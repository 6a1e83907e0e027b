// Connections to the origin that hold little memory behind a client that does not read.
import http from 'node:http';
import https from 'node:https';
import type { OnReadOpts, Socket } from 'node:net';

/** What a stream of the proxy buffers before it asks its source to wait. Node's default is 16 or 64 KB. */
export const HIGH_WATER_MARK = 4 * 1024;
const LARGEST_READ = 64 * 1024;
/** Shared among the connections that are held up, to give the size of a read. */
const READ_BUDGET = 512 * 1024;
/** Below the 5 s after which Node and Apache close an idle connection. */
const IDLE_MS = 4000;

/**
 * A stalled response holds a read in each stream between the origin's socket and the client's. Large reads are cheaper
 * by the byte, so they shrink only as more connections are held up by their clients.
 */
export function originAgent(origin: URL): http.Agent {
  const agent = new (origin.protocol === 'https:' ? https : http).Agent({ keepAlive: true, timeout: IDLE_MS });
  const connect = agent.createConnection.bind(agent);
  const landing = Buffer.allocUnsafeSlow(LARGEST_READ);
  const heldUp = new Set<Socket>();
  agent.createConnection = (options) => {
    const onread: OnReadOpts = {
      buffer: () => landing.subarray(0, Math.max(HIGH_WATER_MARK, READ_BUDGET / (heldUp.size + 1))),
      // All connections read into the same memory, so the bytes are copied out at once.
      callback: (length) => socket.push(Buffer.from(landing.subarray(0, length))),
    };
    const reading = { ...options, onread, highWaterMark: HIGH_WATER_MARK };
    const socket = connect(reading) as Socket;
    const release = (): void => void heldUp.delete(socket);
    return socket
      .on('pause', () => socket.destroyed || heldUp.add(socket))
      .on('resume', release)
      .once('close', release);
  };
  return agent;
}
