import { AsyncLocalStorage } from 'node:async_hooks';
import { once } from 'node:events';
import { createServer } from 'node:http';
import * as http2 from 'node:http2';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { getRequestListener } from '@hono/node-server';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { describe, expect, test } from 'vitest';
import { cacheHandler, cacheMiddleware, fastifyCache, honoCache } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { VirtualClock } from '../../src/testing/index.js';
import { finish, latch, listen, open, SHARED, until } from './ways.fixture.js';

const get = async (url: string, headers = {}) => finish(await open(url, headers));
const WITH_REFRESH = { 'cache-control': 'public, max-age=10, stale-while-revalidate=60' };

/** Each app numbers its requests in a field, then authenticates, then caches a page that counts its renderings. */
const APPS = {
  async express(cache, allowed: () => boolean, state) {
    const app = express();
    app.use((_, res, next) => {
      res.set('x-request-id', `${++state.requests}`);
      return allowed() ? next() : res.sendStatus(401);
    });
    const router = express
      .Router()
      .get('/page', cacheMiddleware(cache), (_, res) => res.set(WITH_REFRESH).json(++state.pages));
    return createServer(app.use('/app', router));
  },
  async fastify(cache, allowed: () => boolean, state) {
    const app = Fastify().addHook(
      'onRequest',
      async (_, reply) => void reply.header('x-request-id', `${++state.requests}`),
    );
    const authenticate = async (_, reply) => (allowed() ? undefined : reply.code(401).send());
    app.get('/app/page', { preHandler: [authenticate, fastifyCache(cache)] }, async (_, reply) => {
      reply.headers(WITH_REFRESH);
      return ++state.pages;
    });
    await app.ready();
    return app.server;
  },
  async hono(cache, allowed: () => boolean, state) {
    const app = new Hono().use(async (c, next) => {
      c.header('x-request-id', `${++state.requests}`);
      return allowed() ? next() : c.body(null, 401);
    });
    app.get('/app/page', honoCache(cache), (c) => c.json(++state.pages, 200, WITH_REFRESH));
    return createServer(getRequestListener(app.fetch));
  },
};

describe.each(Object.entries(APPS))('behind other middleware: %s', (_, build) => {
  test('a hit passes authentication, and has its own request id', async () => {
    let allowed = true;
    const url = `${await listen(await build(createCache(), () => allowed, { requests: 0, pages: 0 }))}/app/page`;
    expect(await get(url)).toMatchObject({ text: '1', headers: { 'x-request-id': '1' } });
    const hit = await get(url);
    expect(hit).toMatchObject({ text: '1', headers: { 'x-request-id': '2' } });
    expect(hit.headers['content-type']).toContain('application/json');
    allowed = false;
    expect((await get(url)).status).toBe(401);
  });

  test('a background refresh passes authentication too', async () => {
    const clock = new VirtualClock();
    const cache = createCache({ clock });
    const state = { requests: 0, pages: 0 };
    const url = `${await listen(await build(cache, () => state.requests !== 5, state))}/app/page`;
    for (const expected of ['1', '1', '2']) {
      expect((await get(url)).text).toBe(expected);
      await until(() => cache.stats().loadsRunning === 0);
      await clock.advance('11s');
    }
    // The fifth request was the second refresh.
    expect([state, (await get(url)).cacheStatus]).toEqual([
      { requests: 6, pages: 3 },
      expect.stringContaining('uri-miss'),
    ]);
  });
});

test("Hono: a hit has earlier middleware's cookies and Vary, and is selected by the fields that it set", async () => {
  let requests = 0;
  const app = new Hono().use((c, next) => {
    c.req.raw.headers.set('plan', c.req.header('user') === 'ann' ? 'gold' : 'free');
    if (++requests > 3) for (const line of ['a=1', 'b=2']) c.header('set-cookie', line, { append: true });
    if (requests > 3) c.header('vary', 'origin');
    return next();
  }, honoCache(createCache()));
  app.get('/', (c) => c.text(c.req.header('plan'), 200, { ...SHARED, vary: 'plan' }));
  const url = await listen(createServer(getRequestListener(app.fetch)));
  expect([(await get(url, { user: 'ann' })).text, (await get(url, { plan: 'gold' })).text]).toEqual(['gold', 'free']);
  // A request whose own field was replaced stores nothing.
  expect((await get(url)).headers.age).toBeUndefined();
  expect(await get(url)).toMatchObject({
    text: 'free',
    headers: { age: expect.anything(), vary: 'plan, origin', 'set-cookie': ['a=1', 'b=2'] },
  });
});

test('a refresh that authentication takes for someone else is not stored', async () => {
  const clock = new VirtualClock();
  const cache = createCache({ clock });
  const users = ['ann', 'ann', 'bob', 'ann'];
  const app = express().use((req, _, next) => {
    req.user = users.shift();
    next();
  });
  app.use(cacheMiddleware(cache, { scope: 'principal', tenant: () => 'acme', principal: (req) => req.user }));
  const url = await listen(createServer(app.get('/', (req, res) => res.set(WITH_REFRESH).send(req.user))));
  await get(url);
  await clock.advance('11s');
  await get(url);
  await until(() => users.length === 1 && cache.stats().loadsRunning === 0);
  expect((await get(url)).text).toBe('ann');
});

test("a waiter's handler runs in its own request's async context", async () => {
  const cache = createCache();
  const current = new AsyncLocalStorage();
  const gate = latch();
  const app = express().use((req, _, next) => current.run(req.headers.user, next), cacheMiddleware(cache));
  const url = await listen(createServer(app.get('/', (_, res) => gate.then(() => res.send(current.getStore())))));
  const answers = Promise.all(['ann', 'bob', 'cy'].map((user) => get(url, { user })));
  await until(() => cache.stats().waiters === 3);
  gate.open();
  expect((await answers).map(({ text }) => text)).toEqual(['ann', 'bob', 'cy']);
});

test('earlier middleware that hooks writeHead sees the fields of a miss and of a hit', async () => {
  const seen = [];
  const app = express().use((_, res, next) => {
    const { writeHead } = res;
    res.writeHead = (status, ...rest) => {
      res.set(rest[typeof rest[0] === 'string' ? 1 : 0] ?? {});
      seen.push([res.headersSent, res.get('cache-control')]);
      return writeHead.call(res, status);
    };
    next();
  }, cacheMiddleware(createCache()));
  const url = await listen(createServer(app.get('/', (_, res) => res.set(SHARED).send('page'))));
  for (const _ of [1, 2, 3]) expect((await get(url)).text).toBe('page');
  expect(seen).toEqual(Array(3).fill([false, SHARED['cache-control']]));
});

test.each(['earlier', 'later'])(
  'a cookie that %s middleware adds as the head is written keeps the response out',
  async (place) => {
    let sessions = 0;
    const session = (_, res, next) => {
      const { writeHead } = res;
      res.locals.session = ++sessions;
      res.writeHead = (...args) => writeHead.apply(res.append('set-cookie', [`a=${sessions}`, 'b=1']), args);
      next();
    };
    const cached = cacheMiddleware(createCache());
    const app = express().use(place === 'earlier' ? [session, cached] : [cached, session]);
    const url = await listen(createServer(app.get('/', (_, res) => res.set(SHARED).json(res.locals.session))));
    await get(url);
    expect(await get(url)).toMatchObject({ text: '2', headers: { 'set-cookie': ['a=2', 'b=1'] } });
  },
);

test('Vary from earlier middleware counts, and a cache within a cache keeps its scope', async () => {
  const cache = createCache();
  const app = express().use((_, res, next) => res.vary('Origin') && next(), cacheMiddleware(cache));
  const personal = cacheMiddleware(cache, {
    scope: 'principal',
    tenant: () => 1,
    principal: (req) => req.headers.user,
  });
  app.get('/me', personal, (req, res) => res.set(SHARED).send(req.headers.user));
  const url = await listen(createServer(app.get('/', (req, res) => res.set(SHARED).send(req.headers.origin))));
  for (const name of ['a', 'b', 'a']) {
    expect((await get(url, { origin: name })).text).toBe(name);
    expect((await get(`${url}/me`, { user: name })).text).toBe(name);
  }
});

test("Express's own ETag and errors work as before", async () => {
  const app = express().set('env', 'test').use(cacheMiddleware(createCache()));
  app.get('/', (_, res) => res.set('cache-control', 'public, no-cache').send('page'));
  app.get('/late', (_, res) => {
    res.set(SHARED).write('frag');
    throw new Error('After the head.');
  });
  const url = await listen(createServer(app));
  await get(url);
  expect(await get(url)).toMatchObject({ text: 'page', cacheStatus: 'safehit; fwd=stale; fwd-status=304; stored' });
  for (const _ of [1, 2]) await expect(get(`${url}/late`)).rejects.toThrow();
  expect((await get(`${url}/none`)).status).toBe(404);
});

test('a buffer that the handler uses again does not change the stored body', async () => {
  const cached = cacheMiddleware(createCache());
  const bytes = Buffer.from('aa');
  const url = await listen(
    createServer((req, res) =>
      cached(req, res, () =>
        res.writeHead(200, SHARED).write(bytes.fill('a'), () => res.end(bytes.fill('b'), () => bytes.fill('c'))),
      ),
    ),
  );
  expect([(await get(url)).text, (await get(url)).text]).toEqual(['aabb', 'aabb']);
});

test('a repeated hit has the same bytes as the first, and still obeys its own connection', async () => {
  const cached = cacheMiddleware(createCache({ clock: new VirtualClock() }));
  const server = createServer((req, res) => {
    if (req.headers.extra) res.setHeader('x-extra', '1');
    cached(req, res, () => res.writeHead(200, SHARED).end('page'));
  });
  const url = await listen(server);
  await get(url, { host: 'a' });
  const socket = connect(Number(new URL(url).port), '127.0.0.1');
  const answers = [];
  for (const line of ['GET', 'GET', 'HEAD', 'GET,Extra: 1', 'GET']) {
    const [method, field = 'Accept: */*'] = line.split(',');
    socket.write(`${method} / HTTP/1.1\r\nHost: a\r\n${field}\r\n\r\n`);
    answers.push(String(await new Promise((resolve) => socket.once('data', resolve))));
  }
  const [first] = answers;
  expect(first).toMatch(/hit; ttl=60.*keep-alive.*page$/s);
  expect(answers).toEqual([first, first, first.slice(0, -4), expect.stringContaining('x-extra: 1'), first]);
  const pipelined = 'GET / HTTP/1.1\r\nHost: a\r\n\r\n'.repeat(2);
  socket.write(`${pipelined}GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n`);
  expect(await text(socket)).toBe(first + first + first.replace(/keep-alive\r\nKeep-Alive: .*/, 'close'));
});

test('the middleware works over HTTP/2', async () => {
  const cached = cacheMiddleware(createCache());
  let count = 0;
  const server = http2.createServer((req, res) =>
    cached(req, res, () => {
      res.writeHead(200, SHARED);
      if (req.url === '/parts') res.write('part ');
      res.end(`${++count}`);
    }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = http2.connect(`http://127.0.0.1:${server.address().port}`);
  const texts = [];
  for (const path of ['/', '/', '/parts', '/parts']) texts.push(await text(client.request({ ':path': path })));
  client.close();
  server.close();
  expect(texts).toEqual(['1', '1', 'part 2', 'part 2']);
});

test.each([
  [{ scope: 'tenant' }, /tenant must be a function/],
  [{ tenant: () => 'acme' }, /with scope 'public', tenant must be left out/],
  [{ scope: 'principal', tenant: () => 'acme' }, /principal must be a function/],
  [{ maxBodyBytes: 'large' }, /maxBodyBytes must be a size/],
  [{ ttl: '1m' }, /unknown option ttl/],
])('bad options are refused: %o', (options, message) => {
  expect(() => cacheMiddleware(createCache(), options)).toThrow(message);
});

test('a tenant that is a promise is refused, not shared', () => {
  const handle = cacheHandler(createCache(), () => new Response(), { scope: 'tenant', tenant: async () => 'acme' });
  expect(() => handle(new Request('http://app.example/'))).toThrow(/what tenant returns must be a string/);
});

test('a body that ends early because its client left is not stored', async () => {
  const gate = latch();
  const handle = cacheHandler(createCache(), async ({ signal }) => {
    await gate;
    return new Response(signal.aborted ? 'frag' : 'whole', { headers: { 'cache-control': 'max-age=60' } });
  });
  const controller = new AbortController();
  const left = handle(new Request('http://app.example/', { signal: controller.signal }));
  controller.abort();
  gate.open();
  await (await left).text();
  expect(await (await handle(new Request('http://app.example/'))).text()).toBe('whole');
});
