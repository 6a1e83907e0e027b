import { readFileSync } from 'node:fs';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { parse } from 'yaml';
import { startRedis } from '../../../test/servers/redis.js';
import { ending, httpError, withOrigin } from '../../core/engine.fixture.js';
import { createCache } from '../../index.js';
import { redisStore } from '../redis/index.js';
import { instrument } from './index.js';

function sdk(spanProcessor?) {
  const exporter = new PrometheusExporter({ preventServerStart: true });
  const spans = new InMemorySpanExporter();
  const providers = {
    meterProvider: new MeterProvider({ readers: [exporter] }),
    tracerProvider: new BasicTracerProvider({ spanProcessors: [spanProcessor ?? new SimpleSpanProcessor(spans)] }),
  };
  const scrape = async () => new PrometheusSerializer().serialize((await exporter.collect()).resourceMetrics);
  return { providers, spans, scrape };
}

const figure = (text, name, ...labels) =>
  Number(
    text
      .split('\n')
      .find((line) => line.startsWith(`${name}{`) && labels.every((label) => line.includes(label)))
      ?.split(' ')
      .at(-1),
  );

const args = { tenant: 'secret-tenant', id: 'secret-id' };

test('metrics and spans say what happened, and name no key field', async () => {
  const { cache, docs, clock, origin, fail } = withOrigin({ staleIfError: '1h' });
  const { providers, spans, scrape } = sdk();
  const stop = instrument(cache, providers);
  origin.answer = () => clock.sleep(250).then(() => 'value');
  await Promise.all([docs.get(args), docs.get(args), clock.advance(250)]);
  await docs.get(args);
  await clock.advance('2m');
  fail(httpError(503, { message: 'no row secret-id' }));
  await docs.get(args);

  const text = await scrape();
  const reads = ['fresh', 'miss', 'stale-if-error'].map((outcome) =>
    figure(text, 'safehit_reads_total', `"${outcome}"`),
  );
  expect(reads).toEqual([1, 2, 1]);
  expect(figure(text, 'safehit_origin_duration_seconds_sum', 'result="ok"')).toBe(0.25);
  expect(figure(text, 'safehit_stale_age_seconds_sum')).toBe(120);
  expect(figure(text, 'safehit_fills_lost_total', 'failed')).toBe(1);
  const ended = spans
    .getFinishedSpans()
    .map(({ name, attributes, status, events }) => ({ name, attributes, status, events }));
  expect(ended).toMatchObject([{ name: 'safehit.load doc' }, { attributes: { 'error.type': 'transient' } }]);
  expect(text + JSON.stringify(ended)).not.toContain('secret');

  stop();
  await ending(docs.get({ ...args, id: 2 }));
  expect(spans.getFinishedSpans()).toHaveLength(2);
});

test('the number of series does not grow with tenants or keys', async () => {
  const { cache, docs } = withOrigin();
  const { providers, scrape } = sdk();
  instrument(cache, providers);
  await docs.get(args);
  const before = (await scrape()).split('\n').length;
  for (let tenant = 0; tenant < 200; tenant++) await docs.get({ tenant, id: tenant });
  expect((await scrape()).split('\n')).toHaveLength(before);
});

test.each(['onStart', 'onEnd'])('a span processor that throws in %s harms no read', async (method) => {
  const { cache, docs } = withOrigin();
  const broken = vi.fn(() => {
    throw new Error('a broken exporter');
  });
  instrument(cache, sdk({ onStart() {}, onEnd() {}, [method]: broken }).providers);
  expect([await docs.get(args), broken.mock.calls.length]).toEqual(['v1', 1]);
});

describe('the shipped dashboard and alerts', () => {
  let redis;
  beforeAll(async () => {
    redis = await startRedis();
  });
  afterAll(() => redis.stop());

  test('use only names, labels and label values that are exported', async () => {
    const cache = createCache({ store: redisStore({ url: redis.url }) });
    const { providers, scrape } = sdk();
    const outbox = { stats: () => ({ lagMs: 0, backlog: 0, failures: 0, delivered: 0, setAside: 0 }) };
    instrument(cache, { ...providers, queues: { outbox } });
    const docs = cache.define({
      name: 'doc',
      scope: 'public',
      key: [],
      ttl: 0,
      staleWhileRevalidate: '1h',
      load: () => 1,
    });
    await vi.waitFor(async () => expect((await docs.getDetailed({})).outcome).not.toBe('miss'), 20_000);
    const lines = (await scrape()).split('\n');
    await cache.close();
    expect(figure(lines.join('\n'), 'safehit_lease_held')).toBe(1);

    const { panels } = JSON.parse(readFileSync('ops/grafana-dashboard.json', 'utf8'));
    const { rules } = parse(readFileSync('ops/alerts.yml', 'utf8')).groups[0];
    const queries = [...panels.flatMap(({ targets }) => targets), ...rules].map(({ expr }) => expr);
    expect(queries.length).toBeGreaterThan(20);
    for (const query of queries) {
      const grouped = [...query.matchAll(/by \(([^)]*)\)/g)].flatMap(([, labels]) => labels.split(', '));
      for (const [, name, selector = ''] of query.matchAll(/(safehit_\w+)(\{[^}]*\})?/g)) {
        const series = lines.filter((line) => line.startsWith(`${name}{`)).join();
        expect(series, name).not.toBe('');
        for (const label of grouped) expect(series, name).toContain(`${label}="`);
        for (const [, label, values] of selector.matchAll(/(\w+)[=!~]+"([^$"]+)"/g)) {
          for (const value of values.split('|')) expect(series, name).toContain(`${label}="${value}"`);
        }
      }
    }
  });
});
