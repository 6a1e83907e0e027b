// Connections to the origin that hold little memory behind a client that does not read.
import http from 'node:http';
import https from 'node:https';
import type { OnReadOpts, Socket } from 'node:net';

/** What a stream of the proxy buffers before it asks its source to wait. Node's default is 64 KB from version 22. */
export const HIGH_WATER_MARK = 16 * 1024;
/** Below the 5 s after which Node and Apache close an idle connection. */
const IDLE_MS = 4000;
const FEW_CONNECTIONS = 64;

/**
 * A stalled response holds three reads: one in the origin's socket, one in its message and one in the client's socket.
 * Large reads are cheaper by the byte, so they are made while few connections are open, and small ones otherwise.
 */
export function originAgent(origin: URL): http.Agent {
  const agent = new (origin.protocol === 'https:' ? https : http).Agent({ keepAlive: true, timeout: IDLE_MS });
  const connect = agent.createConnection.bind(agent);
  const large = Buffer.allocUnsafeSlow(4 * HIGH_WATER_MARK);
  const small = large.subarray(0, HIGH_WATER_MARK);
  let open = 0;
  agent.createConnection = (options) => {
    const onread: OnReadOpts = {
      buffer: () => (open > FEW_CONNECTIONS ? small : large),
      // All connections read into the same memory, so the bytes are copied out at once.
      callback: (length, buffer) => socket.push(Buffer.from(buffer.subarray(0, length))),
    };
    const reading = { ...options, onread, highWaterMark: HIGH_WATER_MARK };
    const socket = connect(reading) as Socket;
    open++;
    return socket.once('close', () => open--);
  };
  return agent;
}
