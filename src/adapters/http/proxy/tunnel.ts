// Upgrades, such as WebSocket.
import { type IncomingHttpHeaders, type IncomingMessage, type Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { cacheStatus } from '../../../core/port.js';
import type { Message } from '../rules/answers.js';
import { tokensOf } from '../rules/fields.js';
import { responseOf, type Upstream } from './upstream.js';

export interface Upgrade {
  readonly req: IncomingMessage;
  readonly socket: Socket;
  /** Bytes that came after the request's head. */
  readonly early: Buffer;
}

export interface TunnelOutcomes {
  /** The origin did not switch, and `message` is for the client. */
  refused(res: ServerResponse, message: Promise<Message>): void;
  switched(): void;
}

/** Some clients offer `h2c` on every request. Accepting would carry their later requests past the proxy. */
export function wantsTunnel({ method, url = '', headers }: IncomingMessage): boolean {
  const hasBody = headers['transfer-encoding'] !== undefined || Number(headers['content-length'] ?? 0) > 0;
  return method === 'GET' && url.startsWith('/') && !hasBody && !tokensOf(headers.upgrade).includes('h2c');
}

/** Has the server read the request again as an ordinary one. */
export function declineUpgrade({ req, socket, early }: Upgrade, server: Server): void {
  const head = headText(`${req.method} ${req.url} HTTP/${req.httpVersion}`, req.rawHeaders, 'upgrade');
  socket.unshift(Buffer.concat([head, early]));
  server.emit('connection', socket);
}

/** Nothing passes from the client to the origin until the origin has switched protocols. */
export function tunnel(
  { req, socket, early }: Upgrade,
  fields: IncomingHttpHeaders,
  upstream: Upstream,
  outcomes: TunnelOutcomes,
): void {
  const upgrade = { ...fields, connection: 'upgrade', upgrade: req.headers.upgrade };
  const request = upstream.open({ method: 'GET', target: req.url ?? '/', fields: upgrade });
  let pending = true;
  const refuse = (message: Promise<Message>): void => {
    pending = false;
    const res = new ServerResponse(req);
    res.shouldKeepAlive = false;
    res.assignSocket(socket);
    socket.on('drain', () => res.emit('drain'));
    res.once('finish', () => socket.destroySoon());
    outcomes.refused(res, message);
  };
  socket.once('close', () => request.destroy());
  request.on('error', (error) => pending && refuse(Promise.reject(error)));
  request.once('response', (response) => {
    const message = responseOf(response, 'GET');
    const status = cacheStatus({ fwd: 'bypass' }, message.fields['cache-status']);
    refuse(Promise.resolve({ ...message, fields: { ...message.fields, 'cache-status': status } }));
  });
  request.once('upgrade', (response, origin, originsEarly) => {
    pending = false;
    for (const end of [socket, origin]) end.setTimeout(0).setKeepAlive(true, KEEP_ALIVE_MS);
    socket.write(Buffer.concat([headText('HTTP/1.1 101 Switching Protocols', response.rawHeaders), originsEarly]));
    outcomes.switched();
    origin.write(early);
    pipeline(socket, origin, socket, () => {
      origin.destroy();
      socket.destroy();
    });
  });
  request.end();
}

/** A tunnel may be idle for hours, so dead peers are found by TCP's probes. */
const KEEP_ALIVE_MS = 60_000;

function headText(first: string, raw: readonly string[], omitted?: string): Buffer {
  const lines = raw.flatMap((name, i) =>
    i % 2 === 0 && name.toLowerCase() !== omitted ? [`${name}: ${raw[i + 1]}`] : [],
  );
  return Buffer.from([first, ...lines, '', ''].join('\r\n'), 'latin1');
}
