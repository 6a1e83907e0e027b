import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ask, config, manifest, mutate } from '../../src/tools/lab/lab.fixture.js';
import { launchBrowser } from '../servers/browser.js';
import { lab, MARKED_UP } from './command.fixture.js';

let browser: Browser;
beforeAll(async () => {
  browser = await launchBrowser();
});
afterAll(() => browser.close());

async function open(content?: object) {
  const { cwd } = lab(['--html', 'r.html'], content);
  const page = await browser.newPage({ offline: true });
  const url = pathToFileURL(join(cwd, 'r.html')).href;
  const troubles: string[] = [];
  page.on('request', (request) => request.url() === url || troubles.push(request.url()));
  page.on('console', (message) => troubles.push(message.text()));
  await page.goto(url);
  return { page, troubles };
}

test('the page works offline, and a mark on the timeline leads to the decision and the truth', async () => {
  const { page, troubles } = await open();
  expect(await page.locator('svg[role=img]').count()).toBe(3);
  const verdict = page
    .locator('details td', { hasText: 'UNSAFE: generation 41, not 42; answerId handbook-old' })
    .first();
  expect(await verdict.isVisible()).toBe(false);
  await page.locator('a[data-kind=unsafe]').first().click();
  await verdict.waitFor({ state: 'visible' });
  for (const width of [1280, 390]) {
    await page.setViewportSize({ width, height: 800 });
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBeLessThanOrEqual(width);
  }
  expect(troubles).toEqual([]);
});

test("a manifest's text stays text", async () => {
  const { page, troubles } = await open(MARKED_UP);
  expect(await page.locator('img, script').count()).toBe(0);
  expect(await page.locator('header p').textContent()).toContain('"><img src=x><script>1</script>');
  expect(troubles).toEqual([]);
});

test('a long run shows its unsafe request, and says that the rest is cut', async () => {
  const requests = Array.from({ length: 2000 }, (_, at) => ask(at, `r${at}`));
  const events = [...requests, mutate(1999, { answerId: 'new' })];
  const { page } = await open(manifest({ events, configs: [config({ ttlMs: 5000 })] }));
  expect(await page.locator('a[data-kind=unsafe]').getAttribute('href')).toBe('#request-1999');
  expect(await page.locator('.timeline .note').textContent()).toContain('501 of 2,001 events');
});
