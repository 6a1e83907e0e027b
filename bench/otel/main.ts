// What observing costs a hit.
import { type Contender, runBenchmark, timeAsync } from '../harness/index.js';
import { narrowArgs, plainRows, zipfOrder } from '../memory/data.js';

type Safehit = typeof import('safehit');
type Cache = ReturnType<Safehit['createCache']>;

function hits(observe: (cache: Cache) => unknown, audit?: { sample: number }): Contender {
  return async () => {
    const cache = (await import('safehit')).createCache();
    await observe(cache);
    const docs = cache.define({ name: 'doc', scope: 'tenant', key: ['id'], ttl: '1h', load: plainRows[0], audit });
    const order = zipfOrder(10_000, 2 ** 20);
    for (let key = 0; key < 10_000; key++) await docs.get(narrowArgs(key));
    return timeAsync((index) => docs.get(narrowArgs(order[index & (order.length - 1)])), { time: 'cpu', batch: 5000 });
  };
}

async function withMetrics(cache: Cache): Promise<void> {
  const { MeterProvider } = await import('@opentelemetry/sdk-metrics');
  const { PrometheusExporter } = await import('@opentelemetry/exporter-prometheus');
  const exporter = new PrometheusExporter({ preventServerStart: true });
  (await import('safehit/otel')).instrument(cache, { meterProvider: new MeterProvider({ readers: [exporter] }) });
  await exporter.collect();
}

await runBenchmark([
  {
    name: 'hit with metrics on',
    contenders: {
      metrics: hits(withMetrics),
      unobserved: hits(() => {}),
      'audit of 1%': hits(() => {}, { sample: 0.01 }),
      'a listener for every decision': hits((cache) => cache.onDecision(() => {})),
    },
    targets: { unobserved: 0.91 },
    rounds: 9,
  },
]);
