// One application behind each way in, with the real framework, on real sockets and a virtual clock.
import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type IncomingMessage, request, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { pipeline, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { getRequestListener } from '@hono/node-server';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { onTestFinished, vi } from 'vitest';
import { cachedFetch, cacheHandler, cacheMiddleware, fastifyCache, honoCache } from '../../src/adapters/http/index.js';
import { ProxyServer, type ProxySettings } from '../../src/adapters/http/proxy/server.js';
import { type Cache, createCache } from '../../src/index.js';
import { VirtualClock } from '../../src/testing/index.js';

export const MIDDLEWARE = ['node', 'express', 'fastify', 'hono', 'handler'] as const;
export const REMOTE = ['proxy', 'fetch'] as const;
export const WAYS = [...MIDDLEWARE, ...REMOTE];
export type Way = (typeof WAYS)[number];

type Fields = Record<string, string>;
export interface Seen {
  method: string;
  url: string;
  headers: IncomingHttpHeaders;
}
export interface Reply {
  status?: number;
  headers?: Fields;
  body?: string | Buffer | Readable;
}
/** `count` is 1 for the first request that reaches it. */
export type App = (seen: Seen, count: number) => Reply | Promise<Reply>;

export interface Opened {
  status: number;
  headers: IncomingHttpHeaders;
  body: Readable;
}
export interface AskOptions {
  method?: string;
  signal?: AbortSignal;
}

export const SHARED = { 'cache-control': 'public, max-age=60' };

export function until(condition: () => unknown): Promise<unknown> {
  return vi.waitUntil(condition, { timeout: 20_000, interval: 2 });
}

/** A promise that the test resolves. */
export function latch(): Promise<void> & { open(): void } {
  let open!: () => void;
  return Object.assign(new Promise<void>((resolve) => (open = resolve)), { open });
}

export async function listen(server: Server): Promise<string> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export async function open(url: string, headers: Fields = {}, options: AskOptions = {}): Promise<Opened> {
  const outgoing = request(url, { headers, agent: false, ...options }).end();
  const [response] = (await once(outgoing, 'response')) as [IncomingMessage];
  outgoing.on('error', () => {});
  return { status: response.statusCode as number, headers: response.headers, body: response };
}

export async function finish({ status, headers, body }: Opened) {
  const bytes = await buffer(body);
  return { status, headers, bytes, text: bytes.toString(), cacheStatus: String(headers['cache-status']) };
}

export async function startProxy(cache: Cache, origin: string, settings: Partial<ProxySettings> = {}): Promise<string> {
  const proxy = new ProxyServer(cache, {
    origin: new URL(origin),
    timeoutMs: 60_000,
    maxBodyBytes: 2 ** 23,
    maxUploadBytes: 2 ** 23,
    trustProxy: false,
    purgeToken: undefined,
    onError() {},
    ...settings,
  });
  const { port } = await proxy.listen(0, '127.0.0.1');
  onTestFinished(() => proxy.drain(0));
  return `http://127.0.0.1:${port}`;
}

type Run = (seen: Seen) => Promise<Reply>;

function nodeHandler(run: Run) {
  return async (req, res) => {
    const {
      status = 200,
      headers = {},
      body,
    } = await run({ method: req.method, url: req.url, headers: { ...req.headers } });
    // A real date would disagree with the virtual clock.
    res.sendDate = false;
    res.writeHead(status, headers);
    if (body instanceof Readable) pipeline(body, res, () => {});
    else res.end(body);
  };
}

async function webHandler(run: Run, incoming: Request): Promise<Response> {
  const { pathname, search } = new URL(incoming.url);
  const seen = { method: incoming.method, url: pathname + search, headers: Object.fromEntries(incoming.headers) };
  const { status, headers, body } = await run(seen);
  return new Response(body instanceof Readable ? byteStream(body) : body, { status, headers });
}

function byteStream(body: Readable): ReadableStream {
  const chunks = body[Symbol.asyncIterator]();
  return new ReadableStream({
    type: 'bytes',
    async pull(controller) {
      const { done, value } = await chunks.next();
      if (done) controller.close();
      else controller.enqueue(new Uint8Array(value));
    },
    cancel: () => void body.destroy(),
  });
}

/** What `Cache-Status` adds for a stored response. Whoever gets a `Response` may yet change it, so it cannot say. */
export const storedIn = (way: Way) => (way === 'handler' || way === 'hono' ? '' : '; stored');

function webServer(handler): Server {
  return createServer(getRequestListener(handler, { overrideGlobalObjects: false }));
}

async function middlewareServer(way: Way, cache: Cache, options, run: Run): Promise<Server> {
  if (way === 'node') {
    const cached = cacheMiddleware(cache, options);
    return createServer((req, res) => cached(req, res, () => nodeHandler(run)(req, res)));
  }
  if (way === 'express') {
    const app = express().set('etag', false).use(cacheMiddleware(cache, options));
    app.use(async (req, res) => {
      const {
        status = 200,
        headers = {},
        body,
      } = await run({ method: req.method, url: req.url, headers: { ...req.headers } });
      res.status(status).set(headers);
      if (body instanceof Readable) pipeline(body, res, () => {});
      else res.send(body);
    });
    return createServer(app);
  }
  if (way === 'fastify') {
    const app = Fastify().all('*', { preHandler: fastifyCache(cache, options) }, async (req, reply) => {
      const {
        status = 200,
        headers = {},
        body,
      } = await run({ method: req.method, url: req.url, headers: { ...req.headers } });
      return reply.code(status).headers(headers).send(body);
    });
    await app.ready();
    return app.server;
  }
  if (way === 'handler') return webServer(cacheHandler(cache, (incoming) => webHandler(run, incoming), options));
  const app = new Hono().use(honoCache(cache, options)).all('*', (c) => webHandler(run, c.req.raw));
  return webServer(app.onError(() => new Response(null, { status: 500 })).fetch);
}

/** Reads a request's field from whatever a framework hands its middleware. */
export function fieldOf(name: string) {
  return (from) => (from.newResponse ? from.req.header(name) : (from.headers.get?.(name) ?? from.headers[name]));
}

export async function start(way: Way, app: App, options: Record<string, unknown> = {}, given?: Cache) {
  const clock = new VirtualClock();
  const cache = given ?? createCache({ clock });
  const calls: Seen[] = [];
  const run: Run = async (seen) => app(seen, calls.push(seen));
  const isRemote = way === 'proxy' || way === 'fetch';
  let url = await listen(isRemote ? createServer(nodeHandler(run)) : await middlewareServer(way, cache, options, run));
  if (way === 'proxy') {
    url = await startProxy(cache, url, options);
    // Draining polls on the cache's clock. This runs first.
    onTestFinished(() => void setImmediate(() => clock.advance('1s')));
  }
  const fetch = way === 'fetch' ? cachedFetch(cache, options) : undefined;

  async function begin(path = '/', headers: Fields = {}, ask: AskOptions = {}): Promise<Opened> {
    if (fetch === undefined) return open(url + path, headers, ask);
    const response = await fetch(url + path, { headers, ...ask });
    return {
      status: response.status,
      headers: Object.fromEntries(response.headers),
      body: Readable.from(response.body ?? []),
    };
  }
  return {
    url,
    clock,
    cache,
    calls,
    begin,
    ask: async (path?: string, headers?: Fields, ask?: AskOptions) => finish(await begin(path, headers, ask)),
    /** Resolves when this many requests are waiting for a load, its own caller included. */
    waiting: (count: number) => until(() => cache.stats().waiters >= count),
    idle: () => until(() => cache.stats().loadsRunning === 0),
  };
}
