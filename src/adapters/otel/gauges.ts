// The metrics that are read from `stats()` at collection time.
import type { Attributes, BatchObservableResult, Meter } from '@opentelemetry/api';
import type { Cache, CacheStats, DefinitionStats } from '../../index.js';

/** A relay or a journal. */
export interface QueueSource {
  stats(): QueueStats;
}

interface QueueStats {
  readonly lagMs: number;
  readonly backlog: number;
  readonly failures: number;
  readonly delivered: number;
  readonly setAside?: number;
}

interface Metric<Stats> {
  readonly name: string;
  readonly kind: 'counter' | 'gauge';
  readonly description: string;
  /** With it, `read` gives one figure for each value of this label, out of a fixed set. */
  readonly label?: string;
  read(stats: Stats): number | Readonly<Record<string, number>> | undefined;
}

const metricOfKind =
  (kind: 'counter' | 'gauge') =>
  <Stats>(name: string, description: string, read: Metric<Stats>['read'], label?: string): Metric<Stats> => ({
    name: `safehit.${name}`,
    kind,
    description,
    read,
    label,
  });
const counter = metricOfKind('counter');
const gauge = metricOfKind('gauge');

const PER_DEFINITION: readonly Metric<DefinitionStats>[] = [
  counter(
    'reads',
    'Reads, by what the guard decided.',
    ({ hits, staleHits, misses, bypasses }) => ({
      fresh: hits - staleHits.staleWhileRevalidate - staleHits.staleIfError,
      'stale-while-revalidate': staleHits.staleWhileRevalidate,
      'stale-if-error': staleHits.staleIfError,
      miss: misses,
      bypass: bypasses,
    }),
    'outcome',
  ),
  counter('misses', 'Misses, by reason.', (stats) => stats.missReasons, 'reason'),
  counter('store.hits', 'Hits that came from Redis.', (stats) => stats.storeHits),
  counter('errors', 'Reads that rejected.', (s) => ({ forbidden: s.forbidden, other: s.errors - s.forbidden }), 'kind'),
  counter('origin.calls', 'Calls of a loader.', (stats) => stats.originCalls),
  counter('origin.saved.seconds', 'Load time that hits and shared loads spared.', (stats) => stats.loadMsSaved / 1000),
  counter('coalesced.waiters', "Reads that shared another's load.", (stats) => stats.coalescedWaiters),
  counter(
    'fills.lost',
    'Loads that stored nothing, by cause.',
    (s) => ({ failed: s.failedFills, fenced: s.fencedFills, rejected: s.rejectedFills }),
    'cause',
  ),
  counter(
    'unknown.outcomes',
    'Loads that timed out, were aborted or were taken over.',
    (stats) => stats.unknownOutcomes,
  ),
  counter('evictions', 'Live entries that made room.', (stats) => stats.evictions),
  counter('admission.rejects', 'Values that the policy did not admit.', (stats) => stats.admissionRejects),
  counter('audit.checks', 'Hits that were loaded again and compared.', (stats) => stats.audit.checked),
  counter('audit.mismatches', 'Audited hits that differed from the origin.', (stats) => stats.audit.mismatches),
  gauge('entries', 'Entries in memory.', (stats) => stats.entries),
  gauge('memory.bytes', 'Estimated heap of the entries.', (stats) => stats.bytes),
  gauge('waiters', 'Reads waiting for a load.', (stats) => stats.waiters),
  gauge('loads', 'Loads, by state.', (s) => ({ running: s.loadsRunning, queued: s.loadsQueued }), 'state'),
];

const PER_CACHE: readonly Metric<CacheStats>[] = [
  counter('invalidations', 'Invalidations made in this process.', (stats) => stats.invalidations),
  gauge('tenants', 'Tenants known to this process.', (stats) => stats.tenants),
  gauge(
    'store.connected',
    '1 while all of the store works.',
    ({ store }) => store && Number(store.state === 'connected'),
  ),
  gauge('lease.held', '1 while memory may be served.', ({ store }) =>
    store?.leaseHeld === undefined ? undefined : Number(store.leaseHeld),
  ),
  gauge('invalidations.pending', 'Invalidations not yet confirmed.', ({ store }) => store?.pendingInvalidations),
  gauge(
    'invalidation.lag.seconds',
    'Time to confirm the last one.',
    ({ store }) => store && store.invalidationLagMs / 1000,
  ),
  counter('store.events', 'What happened on the link to Redis.', ({ store }) => store?.counters, 'event'),
];

const PER_QUEUE: readonly Metric<QueueStats>[] = [
  gauge('queue.lag.seconds', 'Age of the oldest row waiting in an outbox or journal.', (stats) => stats.lagMs / 1000),
  gauge('queue.backlog', 'Rows waiting.', (stats) => stats.backlog),
  counter('queue.delivered', 'Rows delivered by this process.', (stats) => stats.delivered),
  counter('queue.failures', 'Rounds that failed and were tried again.', (stats) => stats.failures),
  counter('queue.set.aside', 'Malformed rows that were set aside.', (stats) => stats.setAside),
];

export function observeCache(meter: Meter, cache: Cache): () => void {
  const { namespace } = cache;
  const stopDefinitions = observe(meter, PER_DEFINITION, () =>
    Object.entries(cache.stats().definitions).map(([definition, stats]) => [stats, { namespace, definition }]),
  );
  const stopCache = observe(meter, PER_CACHE, () => [[cache.stats(), { namespace }]]);
  return () => {
    stopDefinitions();
    stopCache();
  };
}

export function observeQueues(
  meter: Meter,
  namespace: string,
  queues: Readonly<Record<string, QueueSource>>,
): () => void {
  return observe(meter, PER_QUEUE, () =>
    Object.entries(queues).map(([queue, source]) => [source.stats(), { namespace, queue }]),
  );
}

function observe<Stats>(
  meter: Meter,
  metrics: readonly Metric<Stats>[],
  sources: () => [Stats, Attributes][],
): () => void {
  const instruments = metrics.map(({ name, kind, description }) =>
    meter[kind === 'counter' ? 'createObservableCounter' : 'createObservableGauge'](name, { description }),
  );
  const collect = (result: BatchObservableResult): void => {
    for (const [stats, labels] of sources()) {
      for (const [index, { read, label = '' }] of metrics.entries()) {
        const figures = read(stats) ?? {};
        if (typeof figures === 'number') result.observe(instruments[index], figures, labels);
        for (const [value, figure] of Object.entries(figures)) {
          result.observe(instruments[index], figure, { ...labels, [label]: value });
        }
      }
    }
  };
  meter.addBatchObservableCallback(collect, instruments);
  return () => meter.removeBatchObservableCallback(collect, instruments);
}
