// The HTTP requests that this process sends, as `fetch`, undici and `node:http` report them.
import { channel } from 'node:diagnostics_channel';
import type { ClientRequest } from 'node:http';
import { normalHost } from './rules/request.js';

/** As in `CacheRequest`. */
export interface Outbound {
  readonly host: string;
  readonly target: string;
}

type Watcher = (request: Outbound) => void;

const UNDICI = channel('undici:request:create');
const NODE = channel('http.client.request.start');
const watchers = new Set<Watcher>();
let isSubscribed = false;

/** One for the process, or the ESM and CommonJS builds would each take the other's subscriber for a stranger's. */
const OUTBOUND: unique symbol = Symbol.for('safehit.outbound.1');
const own = { watch, hasOtherSubscribers };
const shared = globalThis as { [OUTBOUND]?: typeof own };
shared[OUTBOUND] ??= own;
export const outbound = shared[OUTBOUND];

/** `watcher` runs in the sender's async context, until the function that this returns is called. */
function watch(watcher: Watcher): () => void {
  watchers.add(watcher);
  if (!isSubscribed) {
    isSubscribed = true;
    UNDICI.subscribe(onUndici);
    NODE.subscribe(onNode);
  }
  return () => void watchers.delete(watcher);
}

/** Whether other code is handed each request of `fetch` while it can still add fields. */
function hasOtherSubscribers(): boolean {
  if (!isSubscribed) return UNDICI.hasSubscribers;
  // A channel does not count its subscribers, so this file's own has to step aside.
  UNDICI.unsubscribe(onUndici);
  const { hasSubscribers } = UNDICI;
  isSubscribed = watchers.size > 0;
  if (isSubscribed) UNDICI.subscribe(onUndici);
  else NODE.unsubscribe(onNode);
  return hasSubscribers;
}

function onUndici(message: unknown): void {
  if (watchers.size === 0) return;
  const { origin, path } = (message as { request: { origin: string | URL | undefined; path: string } }).request;
  report(String(origin).split('/')[2] ?? '', path);
}

function onNode(message: unknown): void {
  if (watchers.size === 0) return;
  const { request } = message as { request: ClientRequest };
  report(String(request.getHeader('host') ?? request.host), request.path);
}

function report(authority: string, target: string): void {
  const sent = { host: normalHost(authority), target };
  for (const watcher of watchers) watcher(sent);
}
