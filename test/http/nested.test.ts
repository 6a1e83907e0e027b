// The HTTP cache inside a loader.
import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, test } from 'vitest';
import { cachedFetch, cacheHandler } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';

const base = { scope: 'public', key: [], ttl: '1h' };

test("a value goes with a fetched response's tags, also if its loader read only the head", async () => {
  const cache = createCache();
  let version = 0;
  const headers = () => ({
    'cache-control': 'public, max-age=60',
    'cache-tag': 'price',
    'x-version': String(++version),
  });
  const service = async () => new Response(new ReadableStream(), { headers: headers() });
  const get = cachedFetch(cache, { fetch: service, sameForEveryone: true });
  const load = async () => (await get('http://origin.test/price')).headers.get('x-version');
  const versions = cache.define({ ...base, name: 'version', load });
  expect([await versions.get({}), await versions.get({})]).toEqual(['1', '1']);
  await cache.invalidate({ tags: ['price'] });
  expect(await versions.get({})).toBe('2');
  await cache.close();
});

test('what an uncached handler reads counts for the loader that called it', async () => {
  const cache = createCache();
  const user = new AsyncLocalStorage();
  let version = 0;
  const rows = cache.define({ ...base, name: 'row', load: () => `v${++version}` });
  const secrets = cache.define({ ...base, name: 'secret', scope: 'principal', load: ({ principal }) => principal });
  const handler = cacheHandler(cache, async ({ url }) => {
    const read = url.endsWith('row') ? rows.get({}) : secrets.get({ tenant: 'acme', principal: user.getStore() });
    return new Response(await read);
  });
  const load = async ({ path }) => (await handler(new Request(`http://app.test/${path}`))).text();
  const pages = cache.define({ ...base, name: 'page', key: ['path'], load });

  expect([await pages.get({ path: 'row' }), pages.getIfFresh({ path: 'row' })]).toEqual(['v1', 'v1']);
  await rows.invalidate({});
  expect(await pages.get({ path: 'row' })).toBe('v2');
  for (const who of ['u1', 'u2']) expect(await user.run(who, () => pages.get({ path: 'secret' }))).toBe(who);
});
