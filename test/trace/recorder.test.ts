import { expect, onTestFinished, test } from 'vitest';
import { createCache, recordTrace } from '../../src/index.js';
import { VirtualClock } from '../../src/testing/index.js';
import { skewedKeys } from '../../src/tools/trace/trace.fixture.js';
import { trace, traceJson } from './command.fixture.js';

function service(options) {
  const cache = createCache({ policy: 'lru', clock: new VirtualClock(), ...options });
  onTestFinished(() => cache.close());
  let loads = 0;
  const load = ({ id }) => {
    if (id === 'broken') throw new Error('The origin is down.');
    loads++;
    return 'x'.repeat(200);
  };
  const documents = cache.define({ name: 'document', scope: 'tenant', key: ['id'], ttl: '1h', load });
  /** Returns the hit ratio. */
  const serve = async (ids, tenant = 'acme') => {
    const before = loads;
    for (const id of ids) await documents.get({ tenant, id });
    return 1 - (loads - before) / ids.length;
  };
  return { cache, serve };
}

const rowsOf = (recording) => recording.trimEnd().split('\n').slice(2);

test.each([
  ['whole', { maxEntries: 500 }, { maxEntries: 1000 }, undefined, 1e-9],
  ['by bytes', { maxBytes: '256KB' }, { maxBytes: '512KB' }, undefined, 0.005],
  ['sampled', { maxEntries: 2000 }, { maxEntries: 4000 }, 12_000, 0.03],
])('a recording, %s, tells what twice the memory buys', async (_, limit, doubled, maxRequests, tolerance) => {
  const ids = skewedKeys(50_000, 30_000);
  const { cache, serve } = service(limit);
  const recorder = recordTrace(cache, { maxRequests });
  const actual = [await serve(ids), await service(doubled).serve(ids)];
  const recording = recorder.stop();
  expect(rowsOf(recording).length).toBeLessThanOrEqual(maxRequests ?? 50_000);

  const { requests, sampleRate, results, recordedHitRatio } = traceJson(['--policy', 'lru'], recording);
  expect([requests, sampleRate < 1]).toEqual([50_000, maxRequests !== undefined]);
  expect(recordedHitRatio).toBeCloseTo(actual[0], 9);
  expect(Math.abs(results[1].hitRatio - actual[0])).toBeLessThan(tolerance);
  expect(Math.abs(results[2].hitRatio - actual[1])).toBeLessThan(tolerance);
});

test('a recording holds no key field, and no hash that logs or another recording have', async () => {
  const { cache, serve } = service({ maxEntries: 10 });
  const logged = [];
  cache.onDecision(({ keyHash }) => logged.push(keyHash, String(Number.parseInt(keyHash, 16))));
  const recorders = [recordTrace(cache), recordTrace(cache)];
  await serve(['ada@example.com'], 'secret-tenant');
  const [first, second] = recorders.map((recorder) => recorder.stop());
  for (const text of ['ada', 'secret', ...logged, rowsOf(second)[0].split(',')[0]]) expect(first).not.toContain(text);
});

test('tenants are told apart, as the policy tells them', async () => {
  const { cache, serve } = service({ maxEntries: 10 });
  const recorder = recordTrace(cache);
  await serve([1, 2], 'acme');
  await serve([1], 'globex');
  const tenants = rowsOf(recorder.stop()).map((row) => row.split(',')[4]);
  expect(tenants.map((tenant) => tenants.indexOf(tenant))).toEqual([0, 0, 2]);
});

test('failed reads are not recorded, a snapshot goes on, and stop ends it', async () => {
  const { cache, serve } = service({ maxEntries: 10 });
  const recorder = recordTrace(cache);
  await expect(serve([1, 'broken'])).rejects.toThrow('down');
  expect(rowsOf(recorder.snapshot())).toHaveLength(1);
  await serve([1]);
  recorder.stop();
  await serve([1]);
  expect(rowsOf(recorder.snapshot())).toHaveLength(2);
});

test('a recording of too few keys to sample ends when it is full', async () => {
  const { cache, serve } = service({ maxEntries: 10 });
  const recorder = recordTrace(cache, { maxRequests: 1000 });
  await serve(Array.from({ length: 3000 }, (_, index) => index % 5));
  expect(traceJson([], recorder.stop())).toMatchObject({ requests: 1000, distinctKeys: 5 });
});

const VERSION_1 = `#safehit-trace {"version":1,"sampleRate":1,"rows":3,"totals":{"requests":3,"bytes":900,"cost":6},"hits":0,"capacity":{"unit":"entries","limit":1}}
key,size,cost,time_ms,tenant
811,300,2,0,5
422,300,2,0.5,5
811,300,2,1,5
`;

test('version 1 stays readable, and a copy that was cut short is refused', () => {
  expect(trace(['--policy', 'lru'], VERSION_1).stdout).toContain(
    'holds 1 entry; twice that takes lru from 0.0% to 33.3%',
  );
  expect(trace([], VERSION_1.replace(/811.*\n$/, '')).stderr).toContain('should have 3 rows and has 2');
});

test('bad options are named', () => {
  const { cache } = service({});
  expect(() => recordTrace(cache, { maxRequests: 10 })).toThrow('maxRequests must be');
  expect(() => recordTrace(cache, { maxRequests: 1e9 })).toThrow('at most');
  expect(() => recordTrace({})).toThrow('createCache()');
});
