// The recipes of docs/http-cdn.md as they stand there, against mocks that keep pages by tag and enforce the APIs' limits.
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer, type IncomingHttpHeaders } from 'node:http';
import { join, resolve } from 'node:path';
import { json } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { purgeOnInvalidate } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { VirtualClock } from '../../src/testing/index.js';
import { scratchFolder } from './command.fixture.js';
import { listen } from './ways.fixture.js';

const CDNS = {
  Cloudflare: {
    env: { CLOUDFLARE_ZONE_ID: 'zone', CLOUDFLARE_API_TOKEN: 'token' },
    path: '/client/v4/zones/zone/purge_cache',
    isAuthorised: (headers: IncomingHttpHeaders) => headers.authorization === 'Bearer token',
    member: 'tags',
    limit: 100,
    tagsOf: (page: Response) => page.headers.get('cache-tag').split(','),
  },
  Fastly: {
    env: { FASTLY_SERVICE_ID: 'service', FASTLY_API_TOKEN: 'token' },
    path: '/service/service/purge',
    isAuthorised: (headers: IncomingHttpHeaders) => headers['fastly-key'] === 'token',
    member: 'surrogate_keys',
    limit: 256,
    tagsOf: (page: Response) => page.headers.get('surrogate-key').split(' '),
  },
};

async function recipeFor(name: keyof typeof CDNS) {
  const { env, path, isAuthorised, member, limit, tagsOf } = CDNS[name];
  const pages = new Map<number, string[]>();
  const calls: { tags: string[]; soft: boolean }[] = [];
  /** By the call's number from 1, the status of an answer that purges nothing. */
  const faults = new Map<number, number>();
  const mock = await listen(
    createServer(async (req, res) => {
      const tags: string[] = (await json(req))[member];
      const number = calls.push({ tags, soft: req.headers['fastly-soft-purge'] === '1' });
      const isValid = req.method === 'POST' && req.url === path && isAuthorised(req.headers);
      const fault =
        isValid && tags.length <= limit && tags.every((tag) => tag.length <= 1024) ? faults.get(number) : 400;
      for (const [id, own] of pages) if (!fault && own.some((tag) => tags.includes(tag))) pages.delete(id);
      res.writeHead(fault ?? 200).end(JSON.stringify({ success: !fault, errors: [] }));
    }),
  );

  const [, recipe] = new RegExp(`## ${name}\n.*?\`\`\`ts\n(.*?)\`\`\``, 's').exec(
    readFileSync('docs/http-cdn.md', 'utf8'),
  );
  const source = recipe
    .replace(/https:\/\/[\w.]+/g, mock)
    .replace("'safehit'", JSON.stringify(resolve('src/index.ts')))
    .replace("'safehit/http'", JSON.stringify(resolve('src/adapters/http/index.ts')));
  expect(source.match(/\w+:\/\/[\w.:]+/g)).toEqual([mock]);
  const file = join(scratchFolder(), 'recipe.ts');
  writeFileSync(file, source);
  for (const [variable, value] of Object.entries(env)) vi.stubEnv(variable, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  const { cache, products, productPage } = await import(file);
  const visit = async (id: number) => pages.set(id, tagsOf(await productPage(id)));
  return { cache, products, visit, pages, calls, faults, limit };
}

describe.each(['Cloudflare', 'Fastly'] as const)('%s', (name) => {
  test('invalidating a value purges its page and no other', async () => {
    const { products, visit, pages, calls } = await recipeFor(name);
    for (const id of [1, 2, 3]) await visit(id);
    await products.invalidate({ id: 2 });
    expect([...pages.keys()]).toEqual([1, 3]);
    await products.invalidate({ id: 3 }, { soft: true });
    expect(calls.map(({ soft }) => soft)).toEqual([false, name === 'Fastly']);
  });

  test('many tags go in full calls, and only a call that failed is repeated', async () => {
    const { cache, calls, faults, limit } = await recipeFor(name);
    const tags = Array.from({ length: 2 * limit + 1 }, (_, i) => `tag:${i}`);
    // Cloudflare's body says whether it succeeded.
    faults.set(2, name === 'Cloudflare' ? 200 : 503);
    await cache.invalidate({ tags });
    expect(calls.map((call) => call.tags.length)).toEqual([limit, limit, limit, 1]);
    expect(calls.toSpliced(1, 1).flatMap((call) => call.tags)).toEqual(tags);
  });
});

test('a tag that is too long fails the invalidation, after the others have been purged', async () => {
  const cache = createCache();
  const purged = [];
  const purge = ({ tags }) => (tags.some((tag) => tag.length > 1024) ? { ok: false } : purged.push(...tags));
  purgeOnInvalidate(cache, purge, { attempts: 1 });
  await expect(cache.invalidate({ tags: ['a', 'é'.repeat(200), 'b'] })).rejects.toThrow('CDN purge failed');
  expect(purged).toEqual(['a', 'b']);
});

test('Retry-After is waited for, up to a minute', async () => {
  const clock = new VirtualClock();
  const cache = createCache({ clock });
  const waits = ['12', '61'];
  purgeOnInvalidate(cache, () => new Response(null, { status: 429, headers: { 'retry-after': waits.shift() } }));
  const outcome = cache.invalidate({ tags: ['a'] }).catch((error) => error);
  await clock.advance('11s');
  expect(waits).toHaveLength(1);
  await clock.advance('2s');
  expect(await outcome).toMatchObject({ code: 'SAFEHIT_HTTP_PURGE_FAILED', cause: { status: 429 } });
});
