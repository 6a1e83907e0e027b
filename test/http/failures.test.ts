// What a handler that fails, stops early or is still at work leaves in the store.
import { createServer } from 'node:http';
import express from 'express';
import { describe, expect, test } from 'vitest';
import { cacheMiddleware } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { VirtualClock } from '../../src/testing/index.js';
import { finish, latch, listen, MIDDLEWARE, open, SHARED, start, until } from './ways.fixture.js';

const get = async (url: string, headers = {}) => finish(await open(url, headers));

async function serve(handler, cache = createCache()): Promise<string> {
  const cached = cacheMiddleware(cache);
  let count = 0;
  return listen(createServer((req, res) => cached(req, res, () => handler(req, res, ++count))));
}

describe.each(MIDDLEWARE)('an error with the lifetime that was meant for the page: %s', (way) => {
  test('is not stored, unless it says that there is no such page', async () => {
    const { ask } = await start(way, ({ url }) => ({ status: Number(url.slice(1)), headers: SHARED, body: 'no' }));
    const stored = [];
    for (const status of [400, 403, 404, 410, 500, 503]) {
      await ask(`/${status}`);
      if ((await ask(`/${status}`)).cacheStatus.includes('; hit')) stored.push(status);
    }
    expect(stored).toEqual([404, 410]);
  });
});

test("Express's error page does not take the place of a handler that threw once", async () => {
  let count = 0;
  const app = express().set('env', 'test').use(cacheMiddleware(createCache()));
  app.get('/', (_, res) => {
    res.set(SHARED);
    if (++count === 1) throw new Error('The database is away.');
    res.send('page');
  });
  const url = await listen(createServer(app));
  expect([(await get(url)).status, (await get(url)).status]).toEqual([500, 200]);
});

test.each([
  ['when its client has gone', (req, res) => req.once('aborted', () => res.end())],
  ['after breaking the connection', (req, res) => req.once('test-fails', () => res.destroy().end())],
])('a body that the handler ends %s is not stored', async (name, arrange) => {
  const cache = createCache();
  let first;
  const url = await serve((req, res, count) => {
    if (count > 1) return res.end('whole');
    first = req;
    arrange(req, res);
    res.writeHead(200, SHARED).write('frag');
  }, cache);
  const { body } = await open(url);
  body.on('error', () => {});
  if (name.includes('client')) body.destroy();
  else first.emit('test-fails');
  await until(() => cache.stats().loadsRunning === 0);
  expect((await get(url)).text).toBe('whole');
});

test('a write that sets its head before it does its work invalidates after the work', async () => {
  const [begun, gate] = [latch(), latch()];
  let state = 'old';
  const url = await serve(async (req, res) => {
    if (req.method === 'GET') return res.writeHead(200, SHARED).end(state);
    res.writeHead(200);
    begun.open();
    await gate;
    state = 'new';
    res.end();
  });
  const written = open(url, {}, { method: 'PUT' }).then(finish);
  await begun;
  expect((await get(url)).text).toBe('old');
  gate.open();
  await written;
  expect((await get(url)).text).toBe('new');
});

test('flushHeaders sends the head before any of the body', async () => {
  const gate = latch();
  const url = await serve((_, res) => {
    res.writeHead(200, SHARED).flushHeaders();
    gate.then(() => res.end('page'));
  });
  const response = await open(url);
  gate.open();
  expect((await finish(response)).text).toBe('page');
});

test('credentials count although authentication has removed them from the request', async () => {
  const app = express().use((req, _, next) => {
    req.user = req.headers.authorization;
    delete req.headers.authorization;
    next();
  }, cacheMiddleware(createCache()));
  app.get('/', (req, res) => res.set('cache-control', 'max-age=60').send(`${req.user}`));
  const url = await listen(createServer(app));
  const pages = [];
  for (const who of [{ authorization: 'ann' }, { authorization: 'bob' }, {}, { authorization: 'ann' }])
    pages.push((await get(url, who)).text);
  expect(pages).toEqual(['ann', 'bob', 'undefined', 'ann']);
});

test('a refresh that earlier middleware gives another variant is not stored', async () => {
  const clock = new VirtualClock();
  const cache = createCache({ clock });
  const plans = ['free', 'free', 'gold', 'free'];
  const app = express().use((req, _, next) => {
    req.headers.plan = plans.shift() ?? 'free';
    next();
  }, cacheMiddleware(cache));
  const fields = { 'cache-control': 'public, max-age=10, stale-while-revalidate=60', vary: 'plan' };
  const url = await listen(createServer(app.get('/', (req, res) => res.set(fields).send(req.headers.plan))));
  await get(url);
  await clock.advance('11s');
  await get(url);
  await until(() => plans.length === 1 && cache.stats().loadsRunning === 0);
  expect((await get(url)).text).toBe('free');
});
