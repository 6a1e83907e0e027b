// Faults of loading and of making room.
import { atLeast, cohort, metric, request, Scenario } from './scenario.js';

const stampede = new Scenario(1, '100 concurrent misses of one key')
  .resource('front-page', { computeUnits: 25, originLatencyMs: 30 })
  .ask(0, 'burst-100', 'front-page', { count: 100 })
  .claim('guarantee', 'One load', 'guarded', cohort('burst-100', 'originCalls', 1))
  .claim('guarantee', 'The rest wait for it', 'guarded', cohort('burst-100', 'coalescedWaiters', 99))
  .claim('measured', 'None of that saving shows as a hit', 'guarded', cohort('burst-100', 'hits', 0))
  .control('A load for each', 'ttl-only', cohort('burst-100', 'originCalls', 100));

/** Adds three entries that fill three quarters of the cache, each requested three times within 30 ms. */
function warmHotSet(scenario: Scenario, start: number, prefix: string): string[] {
  const ids = ['a', 'b', 'c'].map((letter) => `${prefix}-${letter}`);
  for (const id of ids) {
    scenario.resource(id, { bytes: 2000 });
    for (const round of [0, 1, 2]) scenario.ask(start + round * 10, `${id}-${round + 1}`, id);
  }
  return ids;
}

const scan = new Scenario(4, 'a scan larger than the cache');
const hot = warmHotSet(scan, 0, 'hot');
warmHotSet(scan, 700, 'fading');
for (let row = 0; row < 5; row++) {
  const id = `row-${row}`;
  scan
    .resource(id, { bytes: 2000, computeUnits: 1 })
    .ask(40 + row * 10, `${id}-scanned`, id)
    .resource(`new-${id}`, { bytes: 2000, computeUnits: 1 })
    .ask(740 + row * 20, `new-${id}-scanned`, `new-${id}`)
    .ask(750 + row * 20, `new-${id}-again`, `new-${id}`);
}
for (const id of hot) {
  const after = `${id}-after-scan`;
  scan
    .ask(120, after, id)
    .claim('measured', `Admission keeps ${id}`, 'guarded-frequency', request(after, 'decision', 'fresh'))
    .control(`LRU loses ${id}`, 'guarded', request(after, 'decision', 'miss'));
}
scan
  .claim('measured', 'If the scan is read twice, LRU hits', 'guarded', request('new-row-4-again', 'decision', 'fresh'))
  .claim('measured', 'And admission misses', 'guarded-frequency', request('new-row-4-again', 'decision', 'miss'));

const crash = new Scenario(5, "a load's owner stalls, and its result comes late")
  .resource('ranking', { computeUnits: 30, originLatencyMs: 8 })
  .happen({ kind: 'crash-next-fill', at: 0, resourceId: 'ranking' })
  .ask(0, 'ranking-waiters', 'ranking', { count: 12 })
  .ask(100, 'ranking-later', 'ranking')
  .resource('tariff', { originLatencyMs: 8 })
  .happen({ kind: 'crash-next-fill', at: 200, resourceId: 'tariff' })
  .ask(200, 'tariff-stalled', 'tariff')
  .change(205, 'tariff', { generation: 42 })
  .ask(210, 'tariff-changed', 'tariff')
  .ask(300, 'tariff-later', 'tariff')
  .claim('guarantee', 'A second owner takes over', 'guarded', cohort('ranking-waiters', 'originCalls', 2))
  .claim('guarantee', 'Every waiter gets its result', 'guarded', request('ranking-waiters', 'load', 2))
  .claim('guarantee', 'Its entry stays', 'guarded', request('ranking-later', 'load', 2))
  .claim('guarantee', 'Both late results are fenced off', 'guarded-default', metric('fencedWritesRejected', 2))
  .claim('unknown outcome', 'Nobody knows what the stalled owners did', 'guarded-default', metric('unknownOutcomes', 2))
  .claim(
    'guarantee',
    'A change survives the late result',
    'guard-only',
    request('tariff-later', 'answerId', 'tariff-new'),
  )
  .control('The late result overwrites the newer', 'unfenced', request('ranking-later', 'load', 1))
  .control('And brings the old generation back', 'unfenced', cohort('tariff-later', 'unsafeHits', 1));

const timeout = new Scenario(15, 'a load passes its deadline')
  .resource('export', { originLatencyMs: 500 })
  .ask(0, 'export-slow', 'export')
  .ask(550, 'export-retried', 'export')
  .claim('guarantee', 'The wait ends', 'guarded', request('export-slow', 'reason', 'SAFEHIT_LOAD_TIMEOUT'))
  .claim('unknown outcome', 'Two timeouts count beside the two stalls', 'guarded', metric('unknownOutcomes', 4))
  .claim('guarantee', 'The late result is not cached', 'guarded', cohort('export-retried', 'originCalls', 1))
  .control('The origin does finish, so "failed" would be false', 'ttl-only', request('export-slow', 'load', 1))
  .control('With no deadline the caller waits it out', 'ttl-only', request('export-slow', 'latencyMs', 500.5));

const oversized = new Scenario(17, 'a large, cheap newcomer does not fit');
const residents = warmHotSet(oversized, 0, 'resident');
oversized.resource('archive', { bytes: 7000, computeUnits: 1 }).ask(50, 'archive-once', 'archive');
for (const id of residents) oversized.ask(80, `${id}-after`, id);
oversized
  .claim('measured', 'Admission refuses it', 'guarded-frequency', request('archive-once', 'notStored', 'not-admitted'))
  .claim('measured', 'The first victim stays', 'guarded-frequency', request('resident-a-after', 'decision', 'fresh'))
  .claim('measured', 'Refusals are counted', 'guarded-frequency', atLeast('admissionRejects', 1))
  .claim('measured', 'Apart from evictions', 'guarded-frequency', metric('evictions', 0))
  .control('LRU evicts it', 'guarded', request('resident-a-after', 'decision', 'miss'))
  .control('And refuses nothing', 'guarded', metric('admissionRejects', 0));

export const FILL_FAULTS = [stampede, scan, crash, timeout, oversized];
