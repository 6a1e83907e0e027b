import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { POLICIES } from '../../core/policy/policies.js';
import { ask, config, manifest, mutate, replay, reportOf, resource } from './lab.fixture.js';
import { checkManifest } from './manifest/parse.js';
import { renderPage } from './output/page.js';
import { comparisonTable } from './output/tables.js';
import { runLab } from './run.js';
import { nearestRank } from './tally.js';

const UNGUARDED = { completeIdentity: false, validateOnRead: false, validatePayload: false };
const crash = (at: number) => ({ kind: 'crash-next-fill', at, resourceId: 'doc' });
const poison = (at: number) => ({ kind: 'poison', at, resourceId: 'doc', tenantId: 't', principalScope: 'p' });
const decisions = ({ requestOutcomes }: { requestOutcomes: Record<string, { decision: string }> }) =>
  Object.values(requestOutcomes).map(({ decision }) => decision);

describe('time', () => {
  test.each([0, 0.1, 1_700_000_000_000])('freshness includes its last instant, from %d', async (start) => {
    const result = await replay([ask(start, 'a'), ask(start + 110, 'b'), ask(start + 110.001, 'c')]);
    expect(decisions(result)).toEqual(['miss', 'fresh', 'miss']);
    expect(result.metrics.unsafeHits).toBe(0);
  });

  test.each([
    [160, 'stale-while-revalidate'],
    [161, 'miss'],
  ])('so does a stale window: at %d, %s', async (at, decision) => {
    const result = await replay([ask(0, 'a'), ask(at, 'b')], { staleWhileRevalidateMs: 50 });
    expect(result.requestOutcomes.b).toMatchObject({ decision, safe: true });
  });

  test('a load that ends with a request precedes it, whatever the order in the file', async () => {
    expect(decisions(await replay([ask(10, 'b'), ask(0, 'a')]))).toEqual(['miss', 'fresh']);
  });

  test('a mutation precedes a load that ends with it, which is rejected and repeated', async () => {
    const { metrics, requestOutcomes } = await replay([ask(0, 'a'), mutate(10, { generation: 2, answerId: 'new' })]);
    expect(metrics).toMatchObject({ staleFillRejected: 1, originCalls: 2 });
    expect(requestOutcomes.a).toMatchObject({ answerId: 'new', truth: 'doc-1', safe: true, latencyMs: 21 });
  });

  test('a takeover precedes a result of the same instant', async () => {
    const resources = [resource('doc', { originLatencyMs: 0 })];
    const { metrics, requestOutcomes } = await replay([ask(0, 'a'), crash(0)], {}, { resources });
    expect(requestOutcomes.a).toMatchObject({ load: 2, latencyMs: 21 });
    expect(metrics).toMatchObject({ fencedWritesRejected: 1, unknownOutcomes: 1, fillAmplification: 2 });
  });

  test('so it does, and a deadline too, at times that binary fractions cannot hold', async () => {
    const resources = [resource('doc', { originLatencyMs: 0.2 })];
    const events = [{ kind: 'outage-end', at: 0 }, ask(0.1, 'a')];
    const taken = await replay([...events, crash(0)], {}, { resources, leaseMs: 0.2 });
    expect(taken.requestOutcomes.a).toMatchObject({ load: 2, latencyMs: 1.4 });
    const late = await replay(events, { loadTimeoutMs: 0.2 }, { resources });
    expect(late.requestOutcomes.a).toMatchObject({ reason: 'SAFEHIT_LOAD_TIMEOUT', latencyMs: 1.2 });
  });

  test.each([20, 30, 500])('a healthy load of %d ms keeps its lease of 20', async (originLatencyMs) => {
    const resources = [resource('doc', { originLatencyMs })];
    const { metrics } = await replay([ask(0, 'a'), crash(1000)], {}, { resources });
    expect(metrics).toMatchObject({ originCalls: 1, unknownOutcomes: 0 });
  });
});

describe('metrics', () => {
  test('ten requests, worked out by hand', async () => {
    const events = [ask(0, 'cold', { count: 2 }), ask(20, 'warm', { count: 6 }), ask(120, 'stale')];
    const resources = [resource('doc'), resource('big', { bytes: 1100, computeUnits: 30, originLatencyMs: 40 })];
    const all = [...events, ask(200, 'large', { resourceId: 'big' })];
    const { metrics, cohortStats, requestOutcomes } = await replay(all, { staleWhileRevalidateMs: 50 }, { resources });
    expect(metrics).toMatchObject({
      requests: 10,
      requestHitRate: 0.7,
      byteHitRate: 0.35,
      computeSavedRatio: 0.583333,
      originCalls: 3,
      fillAmplification: 1,
      staleHits: { staleWhileRevalidate: 1, staleIfError: 0 },
      coalescedWaiters: 1,
      admissionRejects: 1,
      latencyMs: { p50: 1, p95: 41, p99: 41, max: 41 },
    });
    expect(cohortStats.cold).toMatchObject({ requests: 2, originCalls: 1, coalescedWaiters: 1 });
    expect(requestOutcomes.cold).toMatchObject({ count: 1, coalesced: false, others: [{ count: 1, coalesced: true }] });
    expect(requestOutcomes.warm.count).toBe(6);
  });

  test('percentiles are by nearest rank', () => {
    const samples = Array.from({ length: 20 }, (_, index) => index + 1);
    expect([50, 55, 95, 96, 100].map((percent) => nearestRank(samples, percent))).toEqual([10, 11, 19, 20, 20]);
  });

  test('waiters of a failed load are errors, and their compute is spent once', async () => {
    const { metrics } = await replay([{ kind: 'outage-start', at: 0 }, ask(0, 'a', { count: 4 })]);
    expect(metrics).toMatchObject({ errors: 4, coalescedWaiters: 3, computeSavedRatio: 0.75, latencyMs: { max: 6 } });
  });

  test('the baseline loads once per request, even across a mutation', async () => {
    const events = [ask(0, 'a', { count: 3 }), mutate(5, { generation: 2 }), ask(50, 'b')];
    const { metrics } = await replay(events, { policy: 'none', singleflight: false });
    expect(metrics).toMatchObject({ originCalls: 4, computeSavedRatio: 0, requestHitRate: 0 });
  });

  test('no limit of the engine that a manifest does not model shows', async () => {
    const events = [ask(0, 'wide', { count: 500 }), { kind: 'outage-start', at: 1 }, ask(2, 'down', { count: 50 })];
    const all = [...events, { kind: 'outage-end', at: 8 }, ask(9, 'up')];
    const resources = [resource('doc', { originLatencyMs: 60_000 })];
    const { metrics } = await replay(all, { singleflight: false }, { resources });
    expect(metrics).toMatchObject({ originCalls: 551, errors: 50, latencyMs: { max: 60_001 } });
  });

  test('failed refreshes hold back no later one', async () => {
    const stale = Array.from({ length: 9 }, (_, index) => ask(120 + 10 * index, `stale${index}`));
    const events = [ask(0, 'a'), { kind: 'outage-start', at: 50 }, ...stale];
    const { metrics } = await replay(events, { staleWhileRevalidateMs: 500 });
    expect(metrics).toMatchObject({ originCalls: 10, staleHits: { staleWhileRevalidate: 9 } });
  });

  test('more loads than the heap could hold are refused before they begin', async () => {
    await expect(replay([ask(0, 'flood', { count: 600_000 })], { singleflight: false })).rejects.toThrow(
      'over 500,000 loads',
    );
  });

  test('no events give zeros', async () => {
    expect((await replay([])).metrics).toMatchObject({ requests: 0, computeSavedRatio: 0, latencyMs: { p99: 0 } });
  });
});

test("waiting for another process's load is a shared load, and no hit", async () => {
  const events = [
    ask(0, 'here', { count: 3 }),
    ask(1, 'there', { count: 3, process: 1 }),
    ask(50, 'later', { process: 2 }),
  ];
  const { metrics, requestOutcomes } = await replay(events, { processes: 3, sharedStore: true });
  expect(metrics).toMatchObject({ originCalls: 1, coalescedWaiters: 5, requestHitRate: 0.142857, unsafeHits: 0 });
  expect(requestOutcomes.later).toMatchObject({ decision: 'fresh', layer: 'redis', load: 1 });
  // The store answers in no time, so the other process has the value the moment that the load ends.
  expect([requestOutcomes.there.latencyMs, requestOutcomes.later.latencyMs]).toEqual([10, 1]);
});

describe('frequency admission', () => {
  const full = { policy: 'frequency-admission', capacityBytes: 100, ttlMs: 1000 };
  const resources = [resource('doc'), resource('other')];
  const other = (at: number, count: number) => ask(at, 'newcomer', { resourceId: 'other', count });

  test.each([
    [2, { admissionRejects: 1, evictions: 0 }],
    [3, { admissionRejects: 0, evictions: 1 }],
  ])('a newcomer with %d requests meets a resident with 2', async (count, expected) => {
    const { metrics } = await replay([ask(0, 'a'), ask(20, 'b'), other(30, count)], full, { resources });
    expect(metrics).toMatchObject(expected);
  });

  test('a stale answer after an error is one request', async () => {
    const outage = [{ kind: 'outage-start', at: 40 }, ask(40, 'b'), { kind: 'outage-end', at: 50 }];
    const stale = { ...full, ttlMs: 10, staleIfErrorMs: 1000 };
    const { metrics } = await replay([ask(0, 'a'), ...outage, other(60, 3)], stale, { resources });
    expect(metrics).toMatchObject({ staleHits: { staleIfError: 1 }, evictions: 1 });
  });

  test('so is a fresh answer that came while its own load failed', async () => {
    const events = [ask(0, 'a'), { kind: 'outage-start', at: 8 }, ask(8, 'b'), { kind: 'outage-end', at: 20 }];
    const uncoalesced = { ...full, singleflight: false };
    const { metrics, requestOutcomes } = await replay([...events, other(30, 3)], uncoalesced, { resources });
    expect(requestOutcomes.b.decision).toBe('fresh');
    expect(metrics).toMatchObject({ admissionRejects: 0, evictions: 1 });
  });

  test('a poisoned entry is planted without its leave', async () => {
    const { requestOutcomes } = await replay([other(0, 5), poison(20), ask(30, 'a')], full, { resources });
    expect(requestOutcomes.a.reason).toBe('corrupt');
  });
});

describe('the oracle', () => {
  test('names each field that differs, and keeps the hit out of the safe rates', async () => {
    const events = [ask(0, 'a'), mutate(20, { cacheSalt: 'new', bytes: 300 }), ask(30, 'b')];
    const { metrics, requestOutcomes } = await replay(events, UNGUARDED);
    expect(requestOutcomes.b.mismatches).toEqual([{ field: 'cacheSalt', served: 's', truth: 'new' }]);
    expect(metrics).toMatchObject({
      requestHitRate: 0.5,
      safeRequestHitRate: 0,
      byteHitRate: 0.75,
      safeByteHitRate: 0,
    });
  });

  test('catches what the engine cannot know: an answer that changed under the same revisions', async () => {
    const { assertions } = await replay([ask(0, 'a'), mutate(20, { answerId: 'new' }), ask(30, 'b')]);
    expect(assertions).toMatchObject([{ passed: false, actual: '1, first in request b' }]);
  });

  test('catches a waiter that joins a load of an older revision', async () => {
    const events = [ask(0, 'a'), mutate(2, { permissionRevision: 2 }), ask(4, 'b')];
    expect((await replay(events, UNGUARDED)).metrics).toMatchObject({ unsafeHits: 0, unsafeSharedLoads: 1 });
    expect((await replay(events, { completeIdentity: false })).metrics.unsafeSharedLoads).toBe(0);
  });

  test('catches a planted answer that the waiters of a failed load fall back on', async () => {
    const events = [{ kind: 'outage-start', at: 0 }, ask(0, 'a', { count: 3 }), poison(2)];
    const { requestOutcomes } = await replay(events, UNGUARDED);
    const forged = { answerId: 'poisoned doc-1', safe: false };
    expect(requestOutcomes.a).toMatchObject({ count: 1, ...forged, others: [{ count: 2, ...forged }] });
  });

  test('an unsafe shared load shows in the comparison and in the headline', async () => {
    const events = [ask(0, 'a'), mutate(2, { permissionRevision: 2 }), ask(4, 'b')];
    const findings = await runLab(checkManifest(manifest({ events, configs: [config({ ...UNGUARDED, safe: true })] })));
    const { columns, rows } = comparisonTable(findings);
    expect(rows[0][columns.indexOf('Unsafe')]).toBe('1');
    expect(renderPage(findings)).toContain('<span class="bad">1</span>');
  });

  test('finds nothing unsafe in a guarded config, on any policy and any history', async () => {
    const step = fc.record({
      at: fc.nat(400),
      kind: fc.constantFrom('ask', 'ask', 'ask', 'ask', 'mutate', 'crash', 'poison', 'outage-start', 'outage-end'),
      resourceId: fc.constantFrom('doc', 'other', 'third'),
      tenantId: fc.constantFrom('t', 'u'),
      count: fc.integer({ min: 1, max: 3 }),
      process: fc.nat(1),
    });
    const windows = { capacityBytes: 300, ttlMs: 40, staleWhileRevalidateMs: 20, staleIfErrorMs: 60 };
    const configs = [
      ...['frequency-admission', ...Object.keys(POLICIES)].map((policy) => config({ id: policy, policy, ...windows })),
      config({ id: 'guard-only', ...windows, completeIdentity: false, safe: true }),
      config({ id: 'fleet', ...windows, completeIdentity: false, safe: true, processes: 2, sharedStore: true }),
      config({ id: 'control', ...windows, ...UNGUARDED }),
    ];
    let unsafeInControl = 0;
    const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 60 }), async (steps) => {
      const events = steps.map(({ kind, at, ...rest }, index) => {
        if (kind === 'ask') return ask(at, `r${index}`, rest);
        if (kind === 'mutate') return mutate(at, { generation: index + 2, answerId: `v${index}` }, rest.resourceId);
        return kind === 'crash' ? crash(at) : kind === 'poison' ? poison(at) : { kind, at };
      });
      const resources = [resource('doc'), resource('other', { originLatencyMs: 35 }), resource('third')];
      const { results, assertions } = await reportOf(manifest({ resources, configs, events }));
      expect(assertions.filter(({ passed }: { passed: boolean }) => !passed)).toEqual([]);
      unsafeInControl += results.at(-1).metrics.unsafeHits;
    });
    await fc.assert(property, { seed: 3, numRuns: 60 });
    expect(unsafeInControl).toBeGreaterThan(20);
  });
});

test("a manifest's assertions hold for every request of an event, or fail", async () => {
  const on = (id: string, fields: object) => ({ id, configId: 'safe', ...fields });
  const assertions = [
    on('nested', { field: 'latencyMs.p50', atLeast: 11, atMost: 11 }),
    on('too-low', { field: 'originCalls', atLeast: 2 }),
    on('too-high', { cohortId: 'a', field: 'requests', atMost: 2 }),
    on('all', { requestId: 'a', field: 'notStored', equals: null }),
    on('some', { requestId: 'a', field: 'coalesced', equals: false }),
  ];
  const result = await replay([ask(0, 'a', { count: 3 })], {}, { assertions });
  expect(result.assertions.map(({ passed }: { passed: boolean }) => passed)).toEqual([
    true,
    true,
    false,
    false,
    true,
    false,
  ]);
  expect(result.assertions.at(-1)).toMatchObject({
    expected: 'safe, request a: coalesced = false',
    actual: 'false, true',
  });
});

test('any text survives as an id or an answer in the JSON report', async () => {
  const text = fc.oneof(
    fc.string({ unit: 'binary', minLength: 1 }),
    fc.constantFrom('__proto__', '7', '\ud800', 'a\n'),
  );
  const property = fc.asyncProperty(text, async (id) => {
    const resources = [resource(id, { answerId: id })];
    const { requestOutcomes, cohortStats } = await replay(
      [ask(0, id, { resourceId: id, tenantId: id })],
      {},
      { resources },
    );
    expect(Object.entries(requestOutcomes)).toMatchObject([[id, { resourceId: id, answerId: id, truth: id }]]);
    expect(Object.keys(cohortStats)).toEqual([id]);
  });
  await fc.assert(property, { seed: 5, numRuns: 60 });
});
