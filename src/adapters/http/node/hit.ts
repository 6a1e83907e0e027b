import { ServerResponse } from 'node:http';
import { joinChunks } from '../recording.js';
import { type Message, SMALL_BODY_BYTES } from '../rules/answers.js';
import { send } from './messages.js';

/** Where Node keeps a response's head between `writeHead` and the first write. It is not documented. */
interface Internals {
  _header?: unknown;
  _headerSent?: unknown;
  maxRequestsOnConnectionReached?: boolean;
}

const { writeHead, end } = ServerResponse.prototype;

/**
 * Sends a hit. Checking and joining its fields costs Node more than the whole look-up, so the text that Node made of
 * them is used again, for as long as the message lasts and wherever Node would make the same: no field set earlier, no
 * hook on `writeHead`, and a kept connection of the same server. A Node that keeps the text elsewhere gets `send`.
 */
export function sendHit(res: ServerResponse & Internals, message: Message): void {
  const { wire } = message;
  const server = (res.socket as { server?: object } | null)?.server;
  if (wire === undefined || server === undefined || !isPlain(res)) {
    send(res, message);
  } else if (wire.server === server && res._header === null) {
    res.statusCode = message.status;
    res._header = wire.head;
    const body = message.body as Uint8Array;
    if (body.length > SMALL_BODY_BYTES || res.end !== end || res._headerSent !== false) {
      res.end(body);
      return;
    }
    // One write in place of three. A response has a socket only while it is its turn to use it.
    const head = wire.head as string;
    wire.bytes ??= joinChunks([Buffer.from(head, 'latin1'), body], head.length + body.length);
    res._headerSent = true;
    res.socket?.write(wire.bytes);
    res.end();
  } else {
    send(res, message);
    if (typeof res._header !== 'string') return;
    wire.server = server;
    wire.head = res._header;
    wire.bytes = undefined;
  }
}

function isPlain(res: ServerResponse & Internals): boolean {
  return (
    res.writeHead === writeHead &&
    res.shouldKeepAlive &&
    res.socket?.writable === true &&
    res.req.httpVersion === '1.1' &&
    !res.maxRequestsOnConnectionReached &&
    res.getHeaderNames().length === 0
  );
}
