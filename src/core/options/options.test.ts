import { expect, test } from 'vitest';
import { createCache } from '../../index.js';
import { acme, withOrigin } from '../engine.fixture.js';

const naming = (name) =>
  expect.objectContaining({ code: 'SAFEHIT_INVALID_OPTION', message: expect.stringContaining(name) });

test.each([
  ...[{ seconds: 5 }, '5', -1, Number.NaN, Infinity, '5 minutes', '1constructor', undefined, null].map((ttl) => ({
    ttl,
  })),
  { staleWhileRevalidat: '1m' },
  { staleIfError: true },
  { scope: undefined },
  { scope: 'user' },
  { name: '' },
  { version: null },
  { key: 'id' },
  { key: ['id', 'id?'] },
  { key: ['principal'] },
  { resource: ['slug'] },
  { normalize: { tenant: String } },
  { load: undefined },
  { tags: ['a'] },
  { jitter: 2 },
  { maxLoads: 0 },
  { loadTimeout: 0 },
  { originLag: '2m' },
  { values: 'clone' },
  { shared: true, values: 'reference' },
  { stableErrors: [{ match: () => true }] },
  { audit: { sample: 5 } },
])('define refuses %j and names the option', (options) => {
  expect(() => withOrigin(options)).toThrow(naming(Object.keys(options)[0]));
});

test.each([
  { maxBytes: '256' },
  { maxBytes: 0 },
  { maxEntries: 1.5 },
  { max: 100 },
  { policy: 'mru' },
  { memory: false },
  { store: {} },
  { namespace: 'a b' },
  { salt: 1 },
  { clock: { now: () => 0 } },
  { tenantQuota: { bytes: 1 } },
  { classes: [Date] },
])('createCache refuses %j and names the option', (options) => {
  expect(() => createCache(options)).toThrow(naming(Object.keys(options)[0]));
});

test.each([{ bypas: true }, { bypass: 'yes' }, { timeout: '2' }, { signal: {} }])(
  'get refuses %j, on a hit too',
  async (options) => {
    const { docs } = withOrigin();
    await docs.get(acme);
    await expect(docs.get(acme, options)).rejects.toThrow(naming(Object.keys(options)[0]));
  },
);

test.each([() => 'one', () => [undefined], () => new Array(1025).fill('a')])(
  'bad tags (%#) fail the read before it loads',
  async (tags) => {
    const { docs, origin } = withOrigin({ tags });
    await expect(docs.get(acme)).rejects.toMatchObject({ code: 'SAFEHIT_INVALID_TAG' });
    expect(origin.calls).toBe(0);
  },
);
