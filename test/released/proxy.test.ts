import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { get, run } from '../http/command.fixture.js';
import { listen, until } from '../http/ways.fixture.js';
import { startRedis } from '../servers/redis.js';
import { buildRelease } from './build.fixture.js';

test("a proxy that is named by its origin serves what the last release's proxy stored, and no other does", async () => {
  const [redis, release] = await Promise.all([startRedis(), buildRelease()]);
  onTestFinished(() => Promise.all([redis.stop(), release.remove()]));
  let count = 0;
  const origin = await listen(
    createServer((_, res) => res.writeHead(200, { 'cache-control': 'public, max-age=600' }).end(`${++count}`)),
  );
  const cache = release.createCache({ store: release.redisStore({ url: redis.url }) });
  const limits = { timeoutMs: 10_000, maxBodyBytes: 1e6, maxUploadBytes: 1e6 };
  const old = new release.ProxyServer(cache, { origin: new URL(origin), trustProxy: false, onError() {}, ...limits });
  const { port } = await old.listen(0, '127.0.0.1');
  const host = { host: 'shop.example' };
  await cache.invalidate({ tags: ['settled'] });
  const { text } = await get(`http://127.0.0.1:${port}/page`, host);
  await until(async () => (await redis.command('KEYS', 'safehit:*}')).length > 0);
  await old.drain(0);
  await cache.close();

  const answers = [];
  for (const name of [origin, 'blog']) {
    const { url } = await run(['--origin', origin, '--redis', redis.url, '--name', name]);
    answers.push((await get(`${url}/page`, host)).text);
  }
  expect([text, ...answers]).toEqual(['1', '1', '2']);
});
