import { createServer } from 'node:http';
import express from 'express';
import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { cacheMiddleware, isNotModified, revisionEtag } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { launchBrowser } from '../servers/browser.js';
import { listen, startProxy } from './ways.fixture.js';

let browser: Browser;
beforeAll(async () => {
  browser = await launchBrowser();
}, 120_000);
afterAll(() => browser.close());

const userOf = (req) => /user=(\w+)/.exec(req.headers.cookie ?? '')?.[1];

/** What each of three users sees in turn, in one browser profile and behind the proxy. */
async function switchUsers(...middleware): Promise<string[]> {
  const app = express();
  app.get('/login/:user', (req, res) => res.cookie('user', req.params.user).send('<a href="/inbox">inbox</a>'));
  app.get('/inbox', ...middleware, (req, res) => {
    res.set({ 'cache-control': 'private, max-age=600', 'last-modified': 'Mon, 01 Jan 2024 00:00:00 GMT' });
    res.send(`<h1>${userOf(req)}</h1>`);
  });
  const url = await startProxy(createCache(), await listen(createServer(app)));
  const page = await browser.newPage();
  const seen = [];
  for (const user of ['ann', 'bob', 'ann']) {
    await page.goto(`${url}/login/${user}`);
    await page.click('a');
    seen.push(await page.textContent('h1'));
  }
  await page.close();
  return seen;
}

test("a user switch shows no earlier user's page, as it does without the scoped route", async () => {
  const scoped = cacheMiddleware(createCache(), { scope: 'principal', tenant: () => 'acme', principal: userOf });
  expect(await switchUsers(scoped)).toEqual(['ann', 'bob', 'ann']);
  expect(await switchUsers()).toEqual(['ann', 'ann', 'ann']);
});

test('a reload revalidates at the origin, where a 304 skips the loader', async () => {
  let revision = 1;
  const statuses = [];
  const pages = createCache().define({
    name: 'page',
    scope: 'public',
    key: [],
    ttl: 0,
    load: () => `<h1>${revision}</h1>`,
  });
  const origin = createServer(async (req, res) => {
    if (req.url !== '/') return res.writeHead(404).end();
    const etag = revisionEtag(pages, {}, revision);
    const status = isNotModified(req.headers['if-none-match'], etag) ? 304 : 200;
    statuses.push(status);
    res.writeHead(status, { etag, 'cache-control': 'public, max-age=600', 'content-type': 'text/html' });
    res.end(status === 304 ? undefined : await pages.get({}));
  });
  const page = await browser.newPage();
  await page.goto(await startProxy(createCache(), await listen(origin)));
  await page.reload();
  expect([await page.textContent('h1'), statuses]).toEqual(['1', [200, 304]]);
  revision++;
  await page.reload();
  expect([await page.textContent('h1'), statuses, pages.stats().originCalls]).toEqual(['2', [200, 304, 200], 2]);
  await page.close();
});
