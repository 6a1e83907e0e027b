// The origin's limit, the budget for bytes in transit, and what processes on one Redis share.
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { PassThrough, Readable } from 'node:stream';
import { Hono } from 'hono';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { cachedFetch, cacheHandler, cacheMiddleware, honoCache, urlTag } from '../../src/adapters/http/index.js';
import { requestOf, send } from '../../src/adapters/http/node/messages.js';
import { ResponseCache } from '../../src/adapters/http/response-cache.js';
import { digest } from '../../src/adapters/http/rules/fields.js';
import { CacheRequest } from '../../src/adapters/http/rules/request.js';
import { redisStore } from '../../src/adapters/redis/index.js';
import { INTERNAL } from '../../src/core/port.js';
import { createCache } from '../../src/index.js';
import { collect } from '../memory/heap.fixture.js';
import { type RedisServer, startRedis } from '../servers/redis.js';
import { finish, latch, listen, MIDDLEWARE, open, SHARED, start, until, WAYS } from './ways.fixture.js';

const MB = 2 ** 20;

describe.each([...MIDDLEWARE, 'fetch'] as const)('the limit on loads: %s', (way) => {
  test.each(['GET', 'HEAD'])('%s misses wait for their turn, and get a 503 when it does not come', async (method) => {
    const gate = latch();
    const app = ({ url }) => gate.then(() => ({ headers: SHARED, body: url }));
    const { ask, calls, cache, clock } = await start(way, app, { maxLoads: 1 });
    const answers = ['/a', '/b', '/c'].map((path) => ask(path, {}, { method }));
    await until(() => cache.stats().loadsQueued === 2 && calls.length > 0);
    expect(calls).toHaveLength(1);
    await clock.advance('31s');
    gate.open();
    const statuses = (await Promise.all(answers)).map(({ status }) => status).sort();
    expect([statuses[0], statuses[2]]).toEqual([200, 503]);
  });

  test('long polls stop counting', async () => {
    let gate = latch();
    const { ask, calls, clock } = await start(way, () => gate.then(() => ({ body: 'news' })), { maxLoads: 1 });
    const first = ask('/poll?after=0');
    await until(() => calls.length === 1);
    await clock.advance('20s');
    gate.open();
    await first;
    gate = latch();
    const polls = [1, 2, 3].map((after) => ask(`/poll?after=${after}`));
    await until(() => calls.length === 4);
    gate.open();
    expect((await Promise.all(polls)).map(({ text }) => text)).toEqual(['news', 'news', 'news']);
  });
});

test('a handler that calls its own app in the process does not wait for its own turn', async () => {
  const app = new Hono().use(honoCache(createCache(), { maxLoads: 1 }));
  app.get('/part', (c) => c.text('part', 200, SHARED));
  app.get('/', async (c) => c.text(await (await app.request('/part')).text(), 200, SHARED));
  expect(await (await app.request('/')).text()).toBe('part');
});

describe.each(MIDDLEWARE)('a handler that calls its own server over a connection does not stall: %s', (way) => {
  test.each([
    ['fetch, under the same host', {}, async (url) => (await fetch(url)).text()],
    ['node:http, under another host', { host: 'shop.example' }, async (url) => (await finish(await open(url))).text],
    ['cachedFetch', { host: 'shop.example' }, async (url, cached) => (await cached(url)).text()],
  ])('%s', async (_, fields, call) => {
    const cache = createCache();
    const cached = cachedFetch(cache);
    const app = async (seen) => ({
      headers: SHARED,
      body: seen.url.startsWith('/part') ? seen.url : await call(`${url}/part${seen.url}`, cached),
    });
    const { ask, url } = await start(way, app, { maxLoads: 2 }, cache);
    const paths = ['/a', '/b', '/c', '/d', '/e'];
    const answers = await Promise.all(paths.map((path) => ask(path, fields)));
    expect(answers.map(({ text }) => text)).toEqual(paths.map((path) => `/part${path}`));
    expect((await ask('/a', fields)).cacheStatus).toContain('; hit');
  });
});

test('a handler that calls another server keeps its turn', async () => {
  const gate = latch();
  let [running, most] = [0, 0];
  const backend = await start('node', async () => {
    most = Math.max(most, ++running);
    await gate;
    running--;
    return {};
  });
  const app = async ({ url }) => ({ body: await (await fetch(backend.url + url)).text() });
  const { ask, cache } = await start('node', app, { maxLoads: 1 }, createCache());
  const answers = Promise.all(['/a', '/b', '/c'].map((path) => ask(path)));
  await until(() => running > 0 && cache.stats().loadsQueued === 2);
  gate.open();
  await answers;
  expect(most).toBe(1);
});

test.each(WAYS)('a write that streams invalidates at its end too: %s', async (way) => {
  const progress = new PassThrough();
  progress.write('working');
  let state = 'old';
  const { ask, begin } = await start(way, ({ method }) => ({
    headers: SHARED,
    body: method === 'GET' ? state : progress,
  }));
  const write = await begin('/', {}, { method: 'POST' });
  await ask();
  state = 'new';
  progress.end();
  await finish(write);
  expect((await ask()).text).toBe('new');
});

test('a write that streams on after its client has left invalidates when its handler ends', async () => {
  const [left, work] = [latch(), latch()];
  const middleware = cacheMiddleware(createCache());
  let state = 'old';
  const handle = async (req, res) => {
    if (req.method === 'GET') return res.writeHead(200, SHARED).end(state);
    res.once('close', left.open).write('working');
    await work;
    state = 'new';
    res.end();
  };
  const url = await listen(createServer((req, res) => middleware(req, res, () => handle(req, res))));
  const read = async () => finish(await open(url));
  (await open(url, {}, { method: 'POST' })).body.destroy();
  await left;
  await read();
  expect(await read()).toMatchObject({ text: 'old', cacheStatus: expect.stringContaining('; hit') });
  work.open();
  await until(() => state === 'new');
  expect((await read()).text).toBe('new');
});

describe.each(['declared', 'chunked'])('stalled clients of %s bodies', (framing) => {
  test('hold no more than the budget, get their whole body, and give it back', async () => {
    const cache = createCache();
    const options = { name: 'files', role: 'proxy', scope: 'public', fillTimeoutMs: 30_000 } as const;
    const responses = new ResponseCache(cache, { ...options, maxBodyBytes: 8 * MB, maxTransitBytes: 16 * MB });
    const chunk = Buffer.alloc(MB / 16);
    const fields = { ...SHARED, ...(framing === 'declared' && { 'content-length': `${7 * MB}` }) };
    const file = async () => ({
      status: 200,
      statusText: '',
      fields,
      cookies: [],
      body: Readable.from(Array(112).fill(chunk)),
    });
    const url = await listen(
      createServer(async (req, res) => {
        const request = requestOf(req, res, {}, undefined);
        send(res, responses.hit(request) ?? (await responses.respond(request, { send: file })));
      }),
    );
    const paths = [...'abcdef'].map((name) => `${url}/${name}`);
    for (const round of ['misses', 'hits']) {
      const stalled = [];
      for (const path of paths) {
        stalled.push(await open(path));
        await until(() => cache.stats().loadsRunning === 0);
      }
      expect(responses.transit.bytes, round).toBeGreaterThan(0);
      expect(responses.transit.bytes, round).toBeLessThan(17 * MB);
      for (const client of stalled) expect((await finish(client)).bytes.length).toBe(7 * MB);
      await until(() => responses.transit.bytes === 0);
      for (const path of paths) await finish(await open(path));
      expect(cache.stats().entries).toBe(paths.length);
    }

    await until(() => responses.transit.bytes === 0);
    const { host, port } = new URL(url);
    const pipelined = connect(Number(port), '127.0.0.1').pause();
    pipelined.write(['a', 'b'].map((name) => `GET /${name} HTTP/1.1\r\nHost: ${host}\r\n\r\n`).join(''));
    await until(() => responses.transit.bytes === 14 * MB);
    pipelined.destroy();
    await until(() => responses.transit.bytes === 0);
  });
});

test('a response that its caller drops unread gives its share of the budget back', async () => {
  const options = { name: 'files', role: 'fetch', scope: 'public', fillTimeoutMs: 30_000, maxBodyBytes: MB } as const;
  const cache = createCache();
  const responses = new ResponseCache(cache, options);
  await (async () => {
    const body = new PassThrough();
    const send = async () => ({ status: 200, statusText: '', fields: SHARED, cookies: [], body });
    await responses.respond(new CacheRequest('GET', 'http', 'a', '/', {}, {}), { send });
    body.end(Buffer.alloc(MB / 2));
    await until(() => responses.transit.bytes === MB || cache.stats().entries === 1);
    expect(responses.transit.bytes).toBe(MB);
  })();
  await until(() => collect() ?? responses.transit.bytes === 0);
});

describe('on one Redis', () => {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis?.stop());

  async function join(more = {}) {
    const cache = createCache({ store: redisStore({ url: redis.url, timeout: 1800 }), ...more });
    onTestFinished(() => cache.close());
    await until(() => cache.stats().store.state === 'connected');
    return cache;
  }
  const page = (text: string) => async () => new Response(text, { headers: { ...SHARED, 'cache-tag': 'config' } });
  const WRAPPERS = {
    cacheHandler: (cache, text, options) => cacheHandler(cache, page(text), options),
    cachedFetch: (cache, text, options) => cachedFetch(cache, { ...options, fetch: page(text), sameForEveryone: true }),
  };

  test.each(Object.entries(WRAPPERS))('services share responses only under a name: %s', async (name, wrap) => {
    const caches = [await join(), await join()];
    const read = async (service) => {
      const response = await service(new Request('http://localhost/config'));
      const text = await response.text();
      await until(() => caches.every((cache) => cache.stats().waiters === 0));
      return `${text}${response.headers.has('age') ? ' hit' : ''}`;
    };
    const [shop, blog] = [wrap(caches[0], 'shop', {}), wrap(caches[1], 'blog', {})];
    expect([await read(shop), await read(blog), await read(blog)]).toEqual(['shop', 'blog', 'blog hit']);
    await caches[0].invalidate({ tags: ['config'] });
    expect(await read(blog)).toBe('blog');
    const [one, two] = [wrap(caches[0], 'one', { name }), wrap(caches[1], 'two', { name })];
    expect([await read(one), await read(two)]).toEqual(['one', 'one hit']);
  });

  test.each([
    ['marked for sharing', 0, 'text/plain', 'old'],
    ['behind other middleware', 0, 'text/plain', 'new'],
    ['not marked', 3, 'text/plain', 'new'],
    ['that may hold a nonce', 0, 'text/html', 'new'],
    ['with a token', 0, 'text/plain', 'new', { 'x-auth-token': 'ann' }],
    ['that varies by a credential', 0, 'text/plain', 'new', { vary: 'authorization' }],
  ])('an entry of the first edition of the rules, %s', async (name, closedTo, type, expected, more = {}) => {
    const terms = { bornAt: Date.now(), lifetime: 600_000, staleWhileRevalidate: 0, staleIfError: 0, closedTo };
    const head = {
      status: 200,
      statusText: '',
      fields: { 'content-type': type, etag: '"1"', ...more },
      vary: more.vary ? [more.vary] : [],
      selection: more.vary ? digest('-') : '',
    };
    const key = { key: ['host', 'target', 'variant'], resource: ['host', 'target'], [INTERNAL]: { owned: true } };
    const load = () => ({ ...head, ...terms, body: Buffer.from('old') });
    const release = (await join()).define({ ...key, name: 'old', scope: 'public', ttl: '10m', shared: true, load });
    // Each case purges all of its host.
    const [host, target] = [name.replaceAll(' ', '-').toLowerCase(), '/page'];
    await release.get({ host, target, variant: '' });
    const render = ({ headers }) =>
      headers.has('if-none-match') ? new Response(null, { status: 304 }) : page('new')();
    const cache = await join();
    const behind = () =>
      new Hono().use(
        (_, next) => next(),
        honoCache(cache, { name: 'old' }),
        async (c) => render(c.req.raw),
      );
    const handle = name.startsWith('behind') ? behind().fetch : cacheHandler(cache, render, { name: 'old' });
    expect(await (await handle(new Request(`http://${host}${target}`))).text()).toBe(expected);
    for (const [prefix, text] of [
      ['/other/*', expected],
      ['/*', 'new'],
    ]) {
      await cache.invalidate({ tags: [urlTag(`http://${host}${prefix}`)] });
      expect(await (await handle(new Request(`http://${host}${target}`))).text()).toBe(text);
    }
    const status = async () => (await handle(new Request(`http://${host}${target}`))).headers.get('cache-status');
    await expect.poll(status, { timeout: 20_000 }).toContain('; hit');
  });

  test('a cache without memory needs a name', async () => {
    const cache = createCache({ store: redisStore({ url: redis.url }), memory: false });
    onTestFinished(() => cache.close());
    expect(() => cacheHandler(cache, page(''))).toThrow(/name must be given/);
  });

  test('while it is frozen, 400 stored URLs reach the handler 128 at a time', async () => {
    const cache = await join();
    let gate = Promise.resolve();
    let calls = 0;
    const handle = cacheHandler(cache, () => ++calls && gate.then(page('page')), { name: 'frozen' });
    const read = async (_, i: number) => (await handle(new Request(`http://localhost/${i}`))).text();
    await Promise.all(Array.from({ length: 400 }, read));
    await until(() => cache.stats().waiters === 0);
    redis.signal('SIGSTOP');
    onTestFinished(() => redis.signal('SIGCONT'));
    await until(async () => (await read(0, 0)) && calls > 400);
    await until(() => cache.stats().waiters === 0);
    const held = latch();
    [gate, calls] = [held, 0];
    const answers = Promise.all(Array.from({ length: 400 }, read));
    await until(() => cache.stats().loadsQueued === 400 - 128);
    expect(calls).toBe(128);
    held.open();
    expect(new Set(await answers)).toEqual(new Set(['page']));
  });
});
