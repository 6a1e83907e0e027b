import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { cachedFetch } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { listen, SHARED, until } from './ways.fixture.js';

async function service(handler) {
  let count = 0;
  const url = await listen(createServer((req, res) => handler(req, res, ++count)));
  return { url, fetch: cachedFetch(createCache()), calls: () => count };
}

test("private responses are kept only within a principal's scope", async () => {
  const { url, fetch } = await service((_, res, count) =>
    res.writeHead(200, { 'cache-control': 'private, max-age=60, s-maxage=0' }).end(`${count}`),
  );
  const [ann, bob] = ['ann', 'bob'].map((principal) => fetch.as({ tenant: 'acme', principal }));
  const texts = [];
  for (const call of [ann, bob, fetch, ann, bob, fetch])
    texts.push(await (await call(url, { headers: { authorization: 'x' } })).text());
  expect(texts).toEqual(['1', '2', '3', '1', '2', '4']);
  expect(() => fetch.as({ tenant: 'acme' })).toThrow(/principal must be given/);
});

test('a hit is a Response in every way, and its bytes are its own', async () => {
  const { url, fetch, calls } = await service((_, res) =>
    res
      .writeHead(200, { ...SHARED, 'content-type': 'application/json', 'content-encoding': 'gzip' })
      .end(gzipSync('\ufeff{"é":1}')),
  );
  new Uint8Array(await (await fetch(url)).arrayBuffer()).fill(0);
  const hit = await fetch(`${url}/#part`);
  expect(hit).toBeInstanceOf(Response);
  expect([hit.url, hit.ok, hit.redirected, hit.headers.get('content-encoding')]).toEqual([
    `${url}/`,
    true,
    false,
    null,
  ]);
  new Uint8Array(await hit.clone().arrayBuffer()).fill(0);
  for await (const chunk of hit.clone().body) chunk.fill(0);
  expect((await hit.clone().blob()).type).toBe('application/json');
  expect([hit.clone().url, hit.bodyUsed, await hit.json(), hit.bodyUsed]).toEqual([hit.url, false, { é: 1 }, true]);
  await expect(hit.text()).rejects.toThrow(TypeError);
  expect(() => hit.clone()).toThrow(TypeError);
  expect([await (await fetch(new URL(url))).json(), calls()]).toEqual([{ é: 1 }, 1]);
});

test('a stored redirect is followed, and given only to one who does not follow', async () => {
  const { url, fetch } = await service((req, res, count) =>
    req.url === '/'
      ? res.writeHead(302, { ...SHARED, location: '/to' }).end()
      : res.writeHead(200, SHARED).end(`${count}`),
  );
  expect((await fetch(url, { redirect: 'manual' })).status).toBe(302);
  const followed = await fetch(url);
  expect([followed.url, followed.redirected, await followed.text()]).toEqual([`${url}/to`, true, '3']);
  expect(await (await fetch(url)).text()).toBe('3');
  expect((await fetch(url, { redirect: 'manual' })).headers.get('cache-status')).toContain('; hit');
});

test("a request's cache mode is obeyed", async () => {
  const { url, fetch } = await service((_, res, count) => res.writeHead(200, SHARED).end(`${count}`));
  const texts = [];
  for (const cache of ['default', 'no-store', 'force-cache', 'reload', 'default'])
    texts.push(await (await fetch(url, { cache })).text());
  expect(texts).toEqual(['1', '2', '1', '3', '3']);
});

test('a write carries its body, from a Request too, and invalidates', async () => {
  const { url, fetch } = await service((req, res, count) =>
    req.method === 'GET' ? res.writeHead(200, SHARED).end(`${count}`) : req.pipe(res),
  );
  await (await fetch(url)).text();
  expect(await (await fetch(new Request(url, { method: 'POST', body: 'a' }))).text()).toBe('a');
  expect(await (await fetch(url, { method: 'put', body: 'b' })).text()).toBe('b');
  expect(await (await fetch(url)).text()).toBe('4');
});

test.each([200, 404])('a write that is redirected to a %i invalidates both URLs', async (status) => {
  let written = false;
  const { url, fetch } = await service((req, res) => {
    written ||= req.method === 'POST';
    if (req.method === 'POST') res.writeHead(303, { location: '/item' }).end();
    else res.writeHead(written ? status : 200, SHARED).end(written ? 'new' : 'old');
  });
  const read = () => Promise.all(['/list', '/item'].map(async (path) => (await fetch(url + path)).text()));
  await read();
  await (await fetch(`${url}/list`, { method: 'POST' })).text();
  expect(await read()).toEqual(['new', 'new']);
});

test("errors are fetch's own, and an abort that leaves nobody waiting ends the request", async () => {
  let closed = false;
  const { url, fetch, calls } = await service((req, res) =>
    req.url === '/drop' ? res.destroy() : res.on('close', () => (closed = true)),
  );
  await expect(fetch(`${url}/drop`)).rejects.toThrow('fetch failed');
  await expect(fetch('nonsense')).rejects.toThrow(TypeError);
  const controller = new AbortController();
  const pending = fetch(url, { signal: controller.signal });
  await until(() => calls() === 2);
  controller.abort('enough');
  await expect(pending).rejects.toBe('enough');
  await until(() => closed);
  expect(await (await fetch('data:,plain')).text()).toBe('plain');
});

test.each([
  'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfrag',
  'HTTP/1.0 200 OK\r\n\r\nfrag',
  'HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nfrag\r\n',
])('a body that ends with its connection is not stored: %j', async (response) => {
  const { url, fetch } = await service((req, res, count) =>
    count === 1 ? req.socket.end(response.replace('\r\n', '\r\nCache-Control: max-age=60\r\n')) : res.end('whole'),
  );
  await (await fetch(url)).text().catch(() => {});
  expect(await (await fetch(url)).text()).toBe('whole');
});

test('each step of a redirect is stored on its own terms, and credentials stay with their origin', async () => {
  const away = await service((req, res) => res.end(`${req.headers.authorization}`));
  const { url, fetch, calls } = await service((req, res) =>
    req.url === '/'
      ? res.writeHead(301, { ...SHARED, location: '/on' }).end('moved')
      : res.writeHead(302, { location: away.url }).end(),
  );
  for (const input of [url, url]) {
    const response = await fetch(input, { headers: { authorization: 'ann' } });
    expect([response.url, response.redirected, await response.text()]).toEqual([`${away.url}/`, true, 'undefined']);
  }
  expect([calls(), away.calls()]).toEqual([3, 2]);
  const vouched = cachedFetch(createCache(), { sameForEveryone: true });
  for (const get of [fetch, vouched, vouched]) expect((await get(new Request(url))).url).toBe(`${away.url}/`);
  await expect(fetch(url, { redirect: 'error' })).rejects.toThrow(TypeError);
});

test.each(['/', 'data:,text'])('a redirect to %s fails as it does in fetch', async (location) => {
  const { url, fetch } = await service((_, res) => res.writeHead(301, { ...SHARED, location }).end());
  await expect(fetch(url)).rejects.toThrow('fetch failed');
});

test('a response that varies by a field which the caller gives is kept for each value', async () => {
  const { url, fetch } = await service((req, res, count) =>
    res.writeHead(200, { ...SHARED, vary: 'x-shop' }).end(`${req.headers['x-shop']} ${count}`),
  );
  const texts = [];
  for (const shop of ['a', 'b', 'a', 'b']) texts.push(await (await fetch(url, { headers: { 'x-shop': shop } })).text());
  expect(texts).toEqual(['a 1', 'b 2', 'a 1', 'b 2']);
});

test('options may be inherited, or be a Request, as for fetch', async () => {
  const { url, fetch } = await service(async (req, res) =>
    res.end(`${req.method} ${req.url} ${req.headers['x-a']} ${await text(req)}`),
  );
  const init = { method: 'PUT', headers: { 'x-a': '1' }, body: 'body' };
  const bare = Object.assign(Object.create(null), init);
  for (const options of [Object.create(init), bare, Object.create(bare), new Request(`${url}/elsewhere`, init)]) {
    expect(await (await fetch(`${url}/item`, options)).text()).toBe('PUT /item 1 body');
  }
});

test("a wrapper's own option reaches it, also if it is inherited", async () => {
  const get = cachedFetch(createCache(), {
    fetch: async (_, { retries }) => new Response(retries),
    sameForEveryone: true,
  });
  expect(await (await get('http://origin.test', Object.create({ retries: '3' }))).text()).toBe('3');
});

test.each(['dispatcher', 'client', 'tls', 'unix'])(
  'a call with a connection of its own, in %s, bypasses',
  async (name) => {
    const service = async (_, init) => new Response(init[name], { headers: SHARED });
    const get = cachedFetch(createCache(), { fetch: service, sameForEveryone: true });
    for (const user of ['ann', 'bob'])
      expect(await (await get('http://origin.test', { [name]: user })).text()).toBe(user);
  },
);

test('only-if-cached stays off the network, also where the cache cannot answer', async () => {
  const { url, calls } = await service((_, res) => res.writeHead(301, { ...SHARED, location: '/to' }).end());
  const get = cachedFetch(createCache(), { sameForEveryone: true });
  await get(url).catch(() => {});
  const [before, cache] = [calls(), 'only-if-cached'];
  const answers = [
    await get(new Request(url), { cache }),
    await get(url, { cache, headers: { 'if-match': '"1"' } }),
    await get(url, { cache, headers: { 'cache-control': 'no-store' } }),
    await get(`${url}/${'x'.repeat(8000)}`, { cache }),
  ];
  expect([...answers.map(({ status }) => status), calls()]).toEqual([504, 504, 504, 504, before]);
});

test('options may be null, as for fetch', async () => {
  const { url, fetch: get } = await service((_, res) => res.end('page'));
  expect(await (await get(url, null)).text()).toBe('page');
});
