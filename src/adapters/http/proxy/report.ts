// What the proxy tells its operator about each request.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { Readable } from 'node:stream';
import type { Message } from '../rules/answers.js';

export type ProxyDecision =
  | 'hit'
  | 'stale'
  | 'revalidated'
  | 'collapsed'
  | 'miss'
  /** Looked up and fetched, but not one to store. */
  | 'pass'
  /** Never looked up. */
  | 'bypass'
  /** The origin gave no response, or too many requests were waiting for it. */
  | 'error'
  /** Answered without the cache or the origin: a purge, or a request that is refused. */
  | 'local'
  /** The client left before there was a response. */
  | 'aborted';

export interface Report {
  readonly req: IncomingMessage;
  readonly address: string | undefined;
  readonly status: number;
  /** Of the body, as handed to the connection. */
  readonly bytes: number;
  readonly decision: ProxyDecision;
  /** As in `Cache-Status`: why the response was not stored, for instance. */
  readonly detail?: string | undefined;
  readonly durationMs: number;
  /** The target as it is stored, if a rule made that differ from the one asked for. */
  readonly key?: string | undefined;
}

/** The status by which nginx's logs say that the client left first. */
const CLIENT_CLOSED = 499;
/** Reasons for not storing a response that could be stored the next time. */
const MISHAPS = new Set(['transit-budget', 'too-slow', 'not-admitted', 'invalidated', 'fenced', 'lease-lapsed']);

/** Gathers the report of a request that is not over at once, and hands it in when the response has closed. */
export class PendingReport {
  private status = CLIENT_CLOSED;
  private bytes = 0;
  private verdict: Pick<Report, 'decision' | 'detail'> = { decision: 'aborted' };

  constructor(res: ServerResponse, onReport: (report: Report) => void, key: string | undefined) {
    const { req } = res;
    // A closed socket no longer knows its peer.
    const address = req.socket.remoteAddress;
    const began = performance.now();
    res.once('close', () => {
      const { status, bytes, verdict } = this;
      onReport({ req, address, status, bytes, ...verdict, key, durationMs: performance.now() - began });
    });
  }

  /** Call it once `message` is being sent. */
  sent({ status, fields, body }: Message, decision?: ProxyDecision): void {
    this.status = status;
    const verdict = verdictOf(fields['cache-status']);
    this.verdict = decision === undefined ? verdict : { ...verdict, decision };
    if (body instanceof Uint8Array) this.bytes = body.length;
    else if (body instanceof Readable) body.on('data', (chunk: Uint8Array) => (this.bytes += chunk.length));
  }
}

/** From the last member of `Cache-Status`, which is this cache's own. */
function verdictOf(cacheStatus: string | undefined): Pick<Report, 'decision' | 'detail'> {
  const parameters = cacheStatus?.slice(cacheStatus.lastIndexOf(',') + 1).split('; ') ?? [];
  const said = new Map(parameters.map((parameter) => `${parameter}=`.split('=', 2) as [string, string]));
  return { decision: decisionOf(said), detail: said.get('detail') };
}

function decisionOf(said: ReadonlyMap<string, string>): ProxyDecision {
  const fwd = said.get('fwd');
  const detail = said.get('detail');
  if (said.has('hit')) return Number(said.get('ttl')) > 0 ? 'hit' : 'stale';
  if (detail === 'overloaded') return 'error';
  if (fwd === undefined) return 'local';
  if (detail === 'stale-if-error') return 'stale';
  if (said.has('collapsed')) return 'collapsed';
  if (fwd === 'bypass' || fwd === 'method') return 'bypass';
  // A request that went past the store has no `fwd-status`.
  if (!said.has('fwd-status') || (detail !== undefined && !MISHAPS.has(detail))) return 'pass';
  return said.get('fwd-status') === '304' ? 'revalidated' : 'miss';
}
