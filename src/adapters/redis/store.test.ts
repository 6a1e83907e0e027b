import { Redis } from 'ioredis';
import { expect, test } from 'vitest';
import { redisStore } from './index.js';

const url = 'redis://127.0.0.1:1';

test.each([
  [undefined, 'the options must be an object'],
  [{}, 'exactly one of url and client'],
  [{ url: undefined }, 'is the environment variable set'],
  [{ url, client: { duplicate() {} } }, 'exactly one of url and client'],
  [{ url: '127.0.0.1:6379' }, 'url must be like redis://'],
  [{ url: 'redis://user:hunter2/@:x' }, 'URL-encoded'],
  [{ client: {} }, 'client must be'],
  [{ client: null }, 'client must be'],
  [{ url, secret: 'hunter2' }, 'secret must be'],
  [{ url, secret: undefined }, 'secret must be'],
  [{ url, timeout: 0 }, 'timeout must be'],
  [{ url, timeout: '1m' }, 'timeout must be'],
  [{ url, replicas: -1 }, 'replicas must be'],
  [{ url, endpointLag: 'soon' }, 'endpointLag must be'],
  [{ url, endpointLag: '30s', replicas: 1 }, 'without replicas'],
  [{ client: new Redis({ name: 'main', sentinels: [{}], lazyConnect: true }), endpointLag: '30s' }, 'under Sentinel'],
  [{ url, onError: 'log' }, 'onError must be'],
  [{ url, timeOut: 5 }, 'Did you mean timeout?'],
])('bad options (%#) are refused, naming the cause and no password', (options, cause) => {
  const create = () => redisStore(options as never);
  expect(create).toThrow(expect.objectContaining({ code: 'SAFEHIT_INVALID_OPTION' }));
  expect(create).toThrow(cause);
  expect(create).not.toThrow('hunter2');
});

test('reconcile needs a cache', async () => {
  await expect(redisStore({ url }).reconcile()).rejects.toThrow('passed to createCache first');
});
