// The cache among real middleware: compression, sessions, security headers and streaming helpers.
import { AsyncResource } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { gunzipSync } from 'node:zlib';
import fastifyCompress from '@fastify/compress';
import fastifyCookie from '@fastify/cookie';
import fastifySession from '@fastify/session';
import { getRequestListener } from '@hono/node-server';
import compression from 'compression';
import express from 'express';
import session from 'express-session';
import Fastify from 'fastify';
import helmet from 'helmet';
import { Hono } from 'hono';
import { compress } from 'hono/compress';
import { setCookie } from 'hono/cookie';
import { etag } from 'hono/etag';
import { NONCE, secureHeaders } from 'hono/secure-headers';
import { stream, streamText } from 'hono/streaming';
import { describe, expect, test } from 'vitest';
import { cacheHandler, cacheMiddleware, fastifyCache, honoCache } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { VirtualClock } from '../../src/testing/index.js';
import { finish, listen, open, SHARED, until } from './ways.fixture.js';

const get = async (url: string, headers = {}) => finish(await open(url, headers));
const serve = (fetch) => listen(createServer(getRequestListener(fetch)));
const PAGE = '0123456789'.repeat(1000);
const GZIP = { 'accept-encoding': 'gzip' };

type Read = (headers?: Record<string, string>) => Promise<string>;
const over =
  (url: string): Read =>
  async (headers) =>
    (await get(url, headers)).text;
const direct =
  (fetch): Read =>
  async (headers) =>
    (await fetch(new Request('http://app.test/', { headers }))).text();

/** Each page shows its language and its number. `late` is added by code around the cache, as the response leaves. */
const LATE = {
  async express(late, page) {
    const app = express().use((_, res, next) => {
      const { writeHead } = res;
      res.writeHead = (status, fields) => writeHead.call(res.set(fields).set(late), status);
      next();
    }, cacheMiddleware(createCache()));
    app.get('/', (req, res) => res.set(SHARED).send(page(req.get('accept-language'))));
    return over(await listen(createServer(app)));
  },
  'Hono on Node': async (late, page) => over(await serve(honoWith(late, page).fetch)),
  'Hono elsewhere': async (late, page) => direct(honoWith(late, page).fetch),
  'Hono elsewhere, behind etag': async (late, page) => direct(honoWith(late, page, etag()).fetch),
  'around Hono on Node': async (late, page) => over(await serve(wrapped(honoAlone(page), late))),
  'around Hono elsewhere': async (late, page) => direct(wrapped(honoAlone(page), late)),
  'cacheHandler on Node': async (late, page) => over(await serve(handlerWith(late, page))),
  'cacheHandler elsewhere': async (late, page) => direct(handlerWith(late, page)),
};

function honoWith(late, page, ...between) {
  const app = new Hono().use(
    async (c, next) => {
      await next();
      await new Promise((resolve) => setTimeout(resolve, 20));
      for (const name in late) c.header(name, late[name]);
    },
    ...between,
    honoCache(createCache()),
  );
  return app.get('/', (c) => c.text(page(c.req.header('accept-language')), 200, SHARED));
}

function honoAlone(page) {
  const app = new Hono().use(honoCache(createCache()));
  return app.get('/', (c) => c.text(page(c.req.header('accept-language')), 200, SHARED)).fetch;
}

function handlerWith(late, page) {
  const render = ({ headers }) => new Response(page(headers.get('accept-language')), { headers: SHARED });
  return wrapped(cacheHandler(createCache(), render), late);
}

function wrapped(cached, late) {
  return async (...args) => {
    const response = await cached(...args);
    for (const name in late) response.headers.set(name, late[name]);
    return response;
  };
}

describe.each(Object.entries(LATE))('a response is judged as it leaves: %s', (_, build) => {
  test.each([
    [{ 'x-frame-options': 'deny' }, 'en1 en1 en1 en1'],
    [{ vary: 'Accept-Language' }, 'en1 de2 en1 de2'],
    [{ 'set-cookie': 'session=1' }, 'en1 de2 en3 de4'],
    [{ 'cache-control': 'private' }, 'en1 de2 en3 de4'],
  ])('%o', async (late, expected) => {
    let count = 0;
    const read = await build(late, (language: string) => language + ++count);
    const texts = [];
    for (const language of ['en', 'de', 'en', 'de']) texts.push(await read({ 'accept-language': language }));
    expect(texts.join(' ')).toBe(expected);
  });
});

describe('where the head may change unseen, max-age alone is not shared', () => {
  const UNMARKED = { 'cache-control': 'max-age=60, stale-while-revalidate=60' };
  const ways = {
    cacheHandler: (cache, render, options) => cacheHandler(cache, render, options),
    honoCache: (cache, render, options) => new Hono().use(honoCache(cache, options)).get('/', render).fetch,
  };

  test.each(Object.entries(ways))('%s', async (_, build) => {
    const twice = async (options) => {
      let count = 0;
      const cached = build(createCache(), () => new Response(`token ${++count}`, { headers: UNMARKED }), options);
      // The cookie goes on a copy, which the cache cannot see.
      const read = direct(async (request) => {
        const response = await cached(request);
        return new Response(response.body, { headers: [...response.headers, ['set-cookie', `csrf=${count}`]] });
      });
      return [await read(), await read()];
    };
    expect(await twice({})).toEqual(['token 1', 'token 2']);
    expect(await twice({ scope: 'tenant', tenant: () => 'acme' })).toEqual(['token 1', 'token 2']);
    expect(await twice({ scope: 'principal', tenant: () => 'acme', principal: () => 'ann' })).toEqual([
      'token 1',
      'token 1',
    ]);
  });

  test("cacheHandler's refresh passes no other code, so such a response is loaded while its client waits", async () => {
    const clock = new VirtualClock();
    const cache = createCache({ clock });
    let count = 0;
    const read = over(await serve(cacheHandler(cache, () => new Response(`${++count}`, { headers: UNMARKED }))));
    expect([await read(), await read()]).toEqual(['1', '1']);
    await clock.advance('61s');
    expect([await read(), await read()]).toEqual(['2', '2']);
  });
});

test('a Vary that is added late outlasts a background refresh', async () => {
  const clock = new VirtualClock();
  const cache = createCache({ clock });
  const app = new Hono().use(async (c, next) => {
    await next();
    if (c.res.headers.has('x-page')) c.header('vary', 'accept-language');
  }, honoCache(cache));
  const headers = { 'cache-control': 'public, max-age=10, stale-while-revalidate=60', 'x-page': '1' };
  let count = 0;
  const read = over(
    await serve(app.get('/', (c) => c.text(c.req.header('accept-language') + ++count, 200, headers)).fetch),
  );
  await read({ 'accept-language': 'en' });
  await clock.advance('11s');
  await read({ 'accept-language': 'en' });
  await until(() => count === 2 && cache.stats().loadsRunning === 0);
  expect([await read({ 'accept-language': 'en' }), await read({ 'accept-language': 'de' })]).toEqual(['en2', 'de3']);
});

const connection = new AsyncResource('a session store');
const REFRESHED = { 'cache-control': 'public, max-age=10, stale-while-revalidate=60' };
const expressAfter = (before, cache, page) =>
  listen(
    createServer(
      express().use(before, cacheMiddleware(cache), async (_, res) => res.set(REFRESHED).send(await page())),
    ),
  );
const REFRESHERS = {
  'behind middleware that loses the async context': (cache, page) =>
    expressAfter((_, __, next) => setImmediate(() => connection.runInAsyncScope(next)), cache, page),
  'behind middleware that reads a session'(cache, page) {
    const sessions = cache.define({ name: 'session', scope: 'principal', key: [], ttl: '1h', load: () => 'ann' });
    const who = { tenant: 'acme', principal: 'ann' };
    return expressAfter((_, __, next) => void sessions.get(who).then(() => next()), cache, page);
  },
  'as it streams'(cache, page) {
    const start = async (controller) => {
      await new Promise((resolve) => setTimeout(resolve, 20));
      controller.enqueue(Buffer.from(await page()));
      controller.close();
    };
    const render = () => new Response(new ReadableStream({ start }), { headers: REFRESHED });
    return serve(new Hono().get('/', honoCache(cache), render).fetch);
  },
};

test.each(Object.entries(REFRESHERS))('a refreshed page inherits from its handler alone, %s', async (_, build) => {
  const clock = new VirtualClock();
  const cache = createCache({ clock });
  let [price, count] = [5, 0];
  const terms = { ttl: '1h', staleWhileRevalidate: '1h' };
  const prices = cache.define({ ...terms, name: 'price', scope: 'public', key: ['id'], load: () => price });
  const read = over(await build(cache, async () => `${await prices.get({ id: ++count })} #${count}`));
  await read();
  await until(() => cache.stats().loadsRunning === 0);
  await clock.advance('11s');
  expect(await read()).toBe('5 #1');
  await until(() => count === 2 && cache.stats().loadsRunning === 0);
  expect(await read()).toBe('5 #2');
  price = 6;
  await prices.invalidate({ id: 2 });
  expect(await read()).toBe('6 #3');
});

test("a visitor never gets another's CSRF token", async () => {
  const sessions = session({ secret: 'of this test', resave: false, saveUninitialized: false });
  const app = express().use(sessions, cacheMiddleware(createCache()));
  app.get('/', (req, res) => res.set(SHARED).send(Object.assign(req.session, { csrf: randomUUID() }).csrf));
  const hono = new Hono().use(async (c, next) => {
    c.set('csrf', randomUUID());
    await next();
    setCookie(c, 'csrf', c.get('csrf'));
  }, honoCache(createCache()));
  hono.get('/', (c) => c.text(c.get('csrf'), 200, SHARED));
  for (const url of [await listen(createServer(app)), await serve(hono.fetch)]) {
    const [first, second] = [await get(url), await get(url)];
    expect(first.text).not.toBe(second.text);
    expect(first.cacheStatus).not.toContain('stored');
  }
});

const NONCES = {
  async express() {
    const mint = (_, res, next) => Object.assign(res.locals, { nonce: randomUUID() }) && next();
    const scriptSrc = [(_, res) => `'nonce-${res.locals.nonce}'`];
    const app = express().use(mint, helmet({ contentSecurityPolicy: { directives: { scriptSrc } } }));
    app.use(cacheMiddleware(createCache())).get('/data', (_, res) => res.set(SHARED).json(1));
    return listen(createServer(app.get('/', (_, res) => res.set(SHARED).send(res.locals.nonce))));
  },
  async fastify() {
    const app = Fastify().addHook('onRequest', async (req, reply) => {
      req.nonce = randomUUID();
      reply.header('content-security-policy', `script-src 'nonce-${req.nonce}'`);
    });
    app.addHook('preHandler', fastifyCache(createCache())).get('/data', (_, reply) => reply.headers(SHARED).send({}));
    await app.get('/', (req, reply) => reply.headers(SHARED).send(req.nonce)).ready();
    return listen(app.server);
  },
  async hono() {
    const app = new Hono().use(secureHeaders({ contentSecurityPolicy: { scriptSrc: [NONCE] } }));
    app.use(honoCache(createCache())).get('/data', (c) => c.json(1, 200, SHARED));
    return serve(app.get('/', (c) => c.html(c.get('secureHeadersNonce'), 200, SHARED)).fetch);
  },
};

test.each(Object.entries(NONCES))(
  'a page with a CSP nonce is not stored, but data beside it is: %s',
  async (_, build) => {
    const url = await build();
    for (const _ of [1, 2]) {
      const { text, headers } = await get(url);
      expect(headers['content-security-policy']).toContain(`'nonce-${text}'`);
    }
    await get(`${url}/data`);
    expect((await get(`${url}/data`)).cacheStatus).toContain('; hit');
  },
);

describe.each([
  ['stream', stream],
  ['streamText', streamText],
])("a fragment from Hono's %s is not stored", (_, helper) => {
  test.each(['honoCache', 'cacheHandler'])('%s', async (way) => {
    let count = 0;
    const app = way === 'honoCache' ? new Hono().use(honoCache(createCache())) : new Hono();
    const write = async (out) => {
      await out.write('first');
      if (++count === 1) throw new Error('The database is away.');
      await out.write(' last');
    };
    app.get('/', (c) => {
      c.header('cache-control', SHARED['cache-control']);
      return helper(c, write, async () => {});
    });
    const read = over(await serve(way === 'honoCache' ? app.fetch : cacheHandler(createCache(), app.fetch)));
    expect([await read(), await read()]).toEqual(['first', 'first last']);
  });
});

const COMPRESSED = {
  async fastify() {
    const app = Fastify();
    await app.register(fastifyCompress);
    app.get('/', { preHandler: fastifyCache(createCache()) }, (_, reply) => reply.headers(SHARED).send(PAGE));
    await app.ready();
    return listen(app.server);
  },
  'Express, before the cache': () => expressWith([compression(), cacheMiddleware(createCache())]),
  'Express, after the cache': () => expressWith([cacheMiddleware(createCache()), compression()]),
  'Hono, before the cache': () => honoBehind([compress(), honoCache(createCache())]),
  'Hono, after the cache': () => honoBehind([honoCache(createCache()), compress()]),
};
const expressWith = (all) => listen(createServer(express().use(all, (_, res) => res.set(SHARED).send(PAGE))));
const honoBehind = (all) => serve(new Hono().get('/', ...all, (c) => c.text(PAGE, 200, SHARED)).fetch);

describe.each(Object.entries(COMPRESSED))('compression: %s', (_, build) => {
  test.each([
    [{}, GZIP],
    [GZIP, {}],
  ])('each client gets its own coding: %o first', async (...clients) => {
    const url = await build();
    for (const [turn, client] of [...clients, ...clients].entries()) {
      const { bytes, headers, cacheStatus } = await get(url, client);
      expect(headers['content-encoding']).toBe(client['accept-encoding']);
      expect(String(client === GZIP ? gunzipSync(bytes) : bytes)).toBe(PAGE);
      if (turn > 1) expect(cacheStatus).toContain('; hit');
    }
  });

  test('Content-Range counts the bytes that are sent', async () => {
    const url = await build();
    await get(url, GZIP);
    const { status, bytes, headers } = await get(url, { ...GZIP, range: 'bytes=5-5004' });
    const [, first, last] = /(\d+)-(\d+)/.exec(headers['content-range']).map(Number);
    expect([status, bytes.length]).toEqual([206, last - first + 1]);
  });
});

test('an ignored parameter is gone from the query that a framework has parsed', async () => {
  const options = { ignoreQuery: ['utm_*'], sortQuery: true };
  const app = express().use('/a', cacheMiddleware(createCache(), options), (req, res) => res.json(req.query));
  const fastify = Fastify().get('/a', { preHandler: fastifyCache(createCache(), options) }, async (req) => req.query);
  const hono = new Hono().get('/a', honoCache(createCache(), options), (c) => c.json(c.req.query()));
  await fastify.ready();
  for (const url of [await listen(createServer(app)), await listen(fastify.server), await serve(hono.fetch)])
    expect((await get(`${url}/a?z=1&utm_source=x&b=2`)).text).toBe('{"b":"2","z":"1"}');
});

test("a request's id is not replayed from an onSend hook, nor from a page that shows it", async () => {
  const app = Fastify({ genReqId: () => randomUUID() }).addHook('preHandler', fastifyCache(createCache()));
  const onSend = async (req, reply) => void reply.header('x-request-id', req.id);
  app.get('/late', { onSend }, (_, reply) => reply.headers(SHARED).send('page'));
  await app.get('/shown', { onRequest: onSend }, (req, reply) => reply.headers(SHARED).send(req.id)).ready();
  const url = await listen(app.server);
  for (const path of ['/late', '/shown']) await get(url + path);
  const [late, shown] = [await get(`${url}/late`), await get(`${url}/shown`)];
  expect([late.headers.age, late.headers['x-request-id']]).toEqual([expect.any(String), undefined]);
  expect(shown.text).toBe(shown.headers['x-request-id']);
});

describe.each(['authorization', 'cookie', 'x-shop', 'accept-language'])('authentication that removes %s', (name) => {
  async function serve(options = {}, replacement?) {
    let calls = 0;
    const app = express();
    app.use((req, res, next) => {
      res.locals.user = req.headers[name] ?? 'nobody';
      if (replacement === undefined) delete req.headers[name];
      else req.headers[name] = replacement;
      next();
    });
    app.use(cacheMiddleware(createCache(), options));
    app.use((_, res) => res.set({ ...SHARED, vary: name }).send(`${res.locals.user} ${++calls}`));
    const url = await listen(createServer(app));
    return async (user?) => (await finish(await open(url, user ? { [name]: user } : {}))).text;
  }

  test('does not merge the variants of a public response', async () => {
    const ask = await serve();
    const texts = [await ask('ann'), await ask('bob'), await ask(), await ask('ann'), await ask()];
    expect(texts).toEqual(['ann 1', 'bob 2', 'nobody 3', 'ann 4', 'nobody 3']);
  });

  test('nor does replacing it, unless it is a standard field, which the handler is then meant to go by', async () => {
    const ask = await serve({}, 'redacted');
    expect([await ask('ann'), await ask('bob')]).toEqual(['ann 1', name === 'accept-language' ? 'ann 1' : 'bob 2']);
  });

  test.each(['honoCache', 'cacheHandler'])('nor does it in %s, where no server shows the request', async (way) => {
    const page = (c) => c.text(c.get('user'), 200, { ...SHARED, vary: name });
    const cache = createCache();
    const handle = cacheHandler(cache, (_, c) => page(c));
    const app = new Hono().use((c, next) => {
      const { headers } = c.req.raw;
      c.set('user', headers.get(name) ?? 'nobody');
      if (name === 'authorization') headers.set(name, 'redacted');
      else headers.delete(name);
      return next();
    });
    if (way === 'honoCache') app.get('/', honoCache(cache), page);
    else app.get('/', (c) => handle(c.req.raw, c));
    for (const user of [undefined, 'ann', 'bob']) {
      const response = await app.request('/', { headers: user && { [name]: user } });
      expect(await response.text()).toBe(user ?? 'nobody');
      await until(() => cache.stats().loadsRunning === 0);
    }
  });

  test("leaves a principal's own pages cached", async () => {
    const ask = await serve({ scope: 'principal', tenant: () => 'acme', principal: (req) => req.res.locals.user });
    expect([await ask('ann'), await ask('bob'), await ask('ann')]).toEqual(['ann 1', 'bob 2', 'ann 1']);
  });
});

test("in Fastify, a stored page loses neither an earlier hook's cookie nor its change to the session", async () => {
  let calls = 0;
  const app = Fastify();
  await app.register(fastifyCookie);
  await app.register(fastifySession, { secret: 's'.repeat(32), saveUninitialized: false, cookie: { secure: false } });
  app.addHook('preHandler', async ({ headers, session }, reply) => {
    if (headers.referer === 'cookie') reply.setCookie('seen', '1');
    if (headers.referer === 'session') session.set('seen', 1);
  });
  app.get('/', { preHandler: fastifyCache(createCache()) }, (_, reply) => reply.headers(SHARED).send(`${++calls}`));
  await app.ready();
  const url = await listen(app.server);

  const answers = [];
  for (const referer of ['', 'cookie', 'session', '']) {
    const { text, headers } = await get(url, { referer });
    answers.push([text, headers['set-cookie']?.[0].split('=')[0]]);
  }
  expect(answers).toEqual([
    ['1', undefined],
    ['2', 'seen'],
    ['3', 'sessionId'],
    ['1', undefined],
  ]);
});
