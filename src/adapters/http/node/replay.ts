import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import { IncomingMessage, type Server, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import type { Origin, OriginResponse } from '../origin.js';
import { NO_BYTES, NO_COOKIES } from '../rules/answers.js';
import { tokensOf } from '../rules/fields.js';
import type { CacheRequest } from '../rules/request.js';
import type { FieldChanges } from '../rules/validation.js';
import { selectionOf } from '../rules/variants.js';

/** A background refresh on its way through the application. */
interface Replay {
  readonly owner: object;
  readonly request: CacheRequest;
  readonly changes: FieldChanges;
  /** The async context of the load, through which the page inherits from what its handler reads. */
  readonly load: AsyncResource;
  claimed: boolean;
  resolve(response: Promise<OriginResponse>): void;
}

const replays = new WeakMap<object, Replay>();
/** Shows whether the load's async context has survived the middleware before the cache. */
const current = new AsyncLocalStorage<Replay>();
let underWay = 0;

/**
 * A handler writes to one response, and the client's has been used for the stale answer. So a refresh is the same
 * request again, handed to the same server without a connection. It passes authentication again, too.
 */
export function refresherFor(req: IncomingMessage, request: CacheRequest, owner: object): Origin['refresh'] {
  const { socket, rawHeaders } = req;
  const { server } = (socket ?? {}) as { server?: Server };
  if (server === undefined || req.httpVersionMajor !== 1) return undefined;
  const url = (req as { originalUrl?: string }).originalUrl ?? req.url;
  return (changes, signal) =>
    new Promise((resolve, reject) => {
      const sink = sinkLike(socket);
      const copy = new IncomingMessage(sink);
      // The lines as the client sent them: middleware may since have edited `headers`.
      (copy as unknown as HeaderReader)._addHeaderLines(rawHeaders, rawHeaders.length);
      Object.assign(copy, {
        method: 'GET',
        url,
        httpVersion: '1.1',
        httpVersionMajor: 1,
        httpVersionMinor: 1,
        complete: true,
      });
      copy.push(null);
      const replay: Replay = { owner, request, changes, load: new AsyncResource('safehit'), claimed: false, resolve };
      replays.set(copy, replay);
      underWay++;
      const res = new ServerResponse(copy);
      res.assignSocket(sink);
      res.once('finish', () => {
        // Something before the cache answered, such as authentication with a 401.
        const { statusCode: status } = res;
        if (!replay.claimed)
          resolve({ status, statusText: '', fields: {}, cookies: NO_COOKIES, body: NO_BYTES, refusal: 'status' });
        sink.destroy();
      });
      sink.once('close', () => {
        if (--underWay === 0) current.disable();
        reject(new Error('The refresh ended without a response.'));
      });
      signal.addEventListener('abort', () => sink.destroy());
      current.run(replay, () => server.emit('request', copy, res));
    });
}

/** The replay that `req` is, if this cache started it. */
export function replayOf(req: object | undefined, owner: object): Replay | undefined {
  const replay = underWay === 0 || req === undefined ? undefined : replays.get(req);
  return replay?.owner === owner ? replay : undefined;
}

/** Runs the handler for a replay, unless authentication now takes it for someone else's, or it is for another URL. */
export function claim(
  replay: Replay,
  request: CacheRequest,
  run: (changes: FieldChanges) => Promise<OriginResponse>,
): Promise<OriginResponse> | undefined {
  const { audience, target } = replay.request;
  const same = request.audience.tenant === audience.tenant && request.audience.principal === audience.principal;
  if (!same || request.target !== target || replay.claimed) return undefined;
  replay.claimed = true;
  const asked = request.snapshot();
  // Middleware that goes on from a connection's callback, as some session stores do, has lost it.
  const start = (): Promise<OriginResponse> => run(replay.changes);
  const response = (current.getStore() === replay ? start() : replay.load.runInAsyncScope(start)).then(
    (answer): OriginResponse => {
      // Earlier middleware may set a field in `Vary`, and differently this time.
      const vary = tokensOf(answer.fields.vary);
      return selectionOf(vary, asked) === selectionOf(vary, replay.request) ? answer : { ...answer, refusal: 'status' };
    },
  );
  replay.resolve(response);
  return response;
}

interface HeaderReader {
  _addHeaderLines(lines: string[], count: number): void;
}

/** A connection that takes everything and has the same addresses and peer. */
function sinkLike(socket: Socket): Socket {
  const { remoteAddress, remotePort, remoteFamily, localAddress, localPort, encrypted } = socket as TLSSocket;
  const sink = new Duplex({ read() {}, write: (_chunk, _encoding, done) => done() }).on('error', () => {});
  const self = (): Duplex => sink;
  const addresses = { remoteAddress, remotePort, remoteFamily, localAddress, localPort, encrypted };
  const { authorized, getPeerCertificate } = socket as TLSSocket;
  const peer = { authorized, getPeerCertificate: getPeerCertificate?.bind(socket), address: () => socket.address() };
  return Object.assign(sink, addresses, peer, {
    setTimeout: self,
    setNoDelay: self,
    setKeepAlive: self,
  }) as Duplex as Socket;
}
