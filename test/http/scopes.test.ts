import { describe, expect, test } from 'vitest';
import { cacheHandler } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { type App, fieldOf, MIDDLEWARE, start } from './ways.fixture.js';

const TENANT = { scope: 'tenant', tenant: fieldOf('tenant') };
const PRINCIPAL = { scope: 'principal', tenant: fieldOf('tenant'), principal: fieldOf('user') };
const as = (tenant: string, user: string) => ({ tenant, user, authorization: `Bearer ${user}` });
const page =
  (headers: Record<string, string>): App =>
  (seen, count) => ({ headers, body: `${seen.headers.tenant}/${seen.headers.user}#${count}` });

test('a conditional write keeps its body', async () => {
  const echo = async (request: Request) =>
    new Response(`${request.headers.get('if-match')} ${await request.text()}`, { headers: { etag: '"v1"' } });
  const handle = cacheHandler(createCache(), echo, { scope: 'tenant', tenant: () => 'acme' });
  const headers = { 'if-match': (await handle(new Request('http://app.test/'))).headers.get('etag') };
  const written = await handle(new Request('http://app.test/', { method: 'PUT', headers, body: 'new' }));
  expect(await written.text()).toBe('"v1" new');
});

describe.each(MIDDLEWARE)('scoped routes: %s', (way) => {
  test("a principal's private page is kept for that principal alone", async () => {
    const { ask, cache } = await start(way, page({ 'cache-control': 'private, max-age=60' }), PRINCIPAL);
    const read = async () => {
      const texts = [];
      for (const who of [as('acme', 'ann'), as('acme', 'bob'), as('zeta', 'ann')])
        texts.push((await ask('/', who)).text);
      return texts;
    };
    await read();
    expect(await read()).toEqual(['acme/ann#1', 'acme/bob#2', 'zeta/ann#3']);
    await cache.invalidate({ tenant: 'acme', principal: 'ann' });
    expect(await read()).toEqual(['acme/ann#4', 'acme/bob#2', 'zeta/ann#3']);
    await ask('/', as('acme', 'bob'), { method: 'DELETE' });
    expect(await read()).toEqual(['acme/ann#6', 'acme/bob#7', 'zeta/ann#8']);
  });

  test('a tenant shares only what is marked for sharing, and only within itself', async () => {
    const marked = await start(way, page({ 'cache-control': 's-maxage=60' }), TENANT);
    await marked.ask('/', as('acme', 'ann'));
    expect((await marked.ask('/', as('acme', 'bob'))).text).toBe('acme/ann#1');
    expect((await marked.ask('/', as('zeta', 'ann'))).text).toBe('zeta/ann#2');
    const unmarked = await start(way, page({ 'cache-control': 'max-age=60' }), TENANT);
    await unmarked.ask('/', as('acme', 'ann'));
    expect((await unmarked.ask('/', as('acme', 'bob'))).text).toBe('acme/bob#2');
  });

  test.each(['private, max-age=60', 'no-store'])(
    "one user's ETag does not validate another's page: %s",
    async (terms) => {
      const app: App = ({ headers }) =>
        headers['if-none-match'] === '"v1"'
          ? { status: 304, headers: { etag: '"v1"' } }
          : { headers: { 'cache-control': terms, etag: '"v1"' }, body: String(headers.user) };
      const { ask, calls } = await start(way, app, PRINCIPAL);
      const [ann, bob] = [as('acme', 'ann'), as('acme', 'bob')];
      const { etag } = (await ask('/', ann)).headers;
      for (const _ of ['miss', 'hit']) {
        expect(await ask('/', { ...bob, 'if-none-match': etag })).toMatchObject({ status: 200, text: 'bob' });
        expect(await ask('/', { ...ann, 'if-none-match': etag })).toMatchObject({ status: 304, headers: { etag } });
      }
      await ask('/other', { ...bob, 'if-range': etag, range: 'bytes=1-' });
      expect(calls.at(-1).headers.range).toBeUndefined();
      for (const who of [ann, bob]) await ask('/', { ...who, 'if-match': etag }, { method: 'PUT' });
      expect(calls.slice(-2).map(({ headers }) => headers['if-match'])).toEqual(['"v1"', etag]);
    },
  );

  test('a request without a principal is not cached', async () => {
    const { ask } = await start(way, page({ 'cache-control': 'public, max-age=60' }), PRINCIPAL);
    await ask('/', { tenant: 'acme' });
    expect(await ask('/', { tenant: 'acme' })).toMatchObject({
      text: 'acme/undefined#2',
      cacheStatus: 'safehit; fwd=bypass',
    });
  });

  test("caches further on are kept out, and one user's date does not validate another's page", async () => {
    const modified = 'Mon, 01 Jan 2029 00:00:00 GMT';
    const headers = {
      'cache-control': 'public, max-age=60',
      'cdn-cache-control': 'max-age=60',
      'last-modified': modified,
    };
    const { ask, calls } = await start(way, page(headers), PRINCIPAL);
    for (const turn of ['fwd=uri-miss', '; hit']) {
      const response = await ask('/', { ...as('acme', 'ann'), 'if-modified-since': modified });
      expect(response).toMatchObject({ status: 200, headers: { 'cache-control': 'private, no-cache' } });
      expect(response.cacheStatus).toContain(turn);
      expect(response.headers['cdn-cache-control']).toBeUndefined();
    }
    expect(calls[0].headers['if-modified-since']).toBeUndefined();
  });
});
