// Faults of events, and of more than one process.
import { cohort, metric, request, Scenario } from './scenario.js';

const lost = new Scenario(11, 'an invalidation event is lost')
  .resource('policy')
  .resource('terms')
  .ask(0, 'policy-first', 'policy')
  .ask(0, 'terms-first', 'terms')
  .change(20, 'policy', { generation: 42 })
  .change(20, 'terms', { permissionRevision: 9 })
  .ask(30, 'policy-unannounced', 'policy')
  .happen({ kind: 'reconcile', at: 60 })
  .ask(90, 'terms-reconciled', 'terms')
  .claim(
    'guarantee',
    'The guard needs no event',
    'guard-only',
    request('policy-unannounced', 'reason', 'revision-changed'),
  )
  .claim('best effort', 'Reconciliation finds the entry left behind', 'guard-only', metric('reconciled', 1))
  .claim(
    'best effort',
    'It repairs a cache with no guard',
    'unguarded',
    request('terms-reconciled', 'reason', 'invalidated'),
  )
  .control('Until then, the old entry is served', 'unguarded', cohort('policy-unannounced', 'unsafeHits', 1));

const reordered = new Scenario(12, 'events come twice, and out of order')
  .resource('catalogue')
  .ask(0, 'catalogue-first', 'catalogue')
  .change(20, 'catalogue', { generation: 42 })
  .announce(30, 'catalogue', 42)
  .announce(40, 'catalogue', 41)
  .ask(50, 'catalogue-reordered', 'catalogue')
  .announce(70, 'catalogue', 42)
  .ask(80, 'catalogue-repeated', 'catalogue')
  .claim(
    'guarantee',
    'The older event undoes nothing',
    'unguarded',
    request('catalogue-reordered', 'answerId', 'catalogue-new'),
  )
  .claim('guarantee', 'The repeat costs no load', 'unguarded', request('catalogue-repeated', 'decision', 'fresh'))
  .claim('guarantee', 'One event is applied', 'guarded', metric('eventsApplied', 1))
  .claim('guarantee', 'Two are ignored', 'guarded', metric('eventsIgnored', 2))
  .control('The older event revives generation 41', 'last-event-wins', cohort('catalogue-reordered', 'unsafeHits', 1));

const scope = new Scenario(13, 'a hot key misses in two processes at once')
  .resource('leaderboard', { computeUnits: 25, originLatencyMs: 30 })
  .ask(0, 'split-here', 'leaderboard', { cohortId: 'split', count: 50 })
  .ask(0, 'split-there', 'leaderboard', { cohortId: 'split', count: 50, process: 1 })
  .claim(
    'guarantee',
    'With no store, the scope is the process',
    'two-processes',
    request('split-there', 'coordination', 'process'),
  )
  .control('So each process loads', 'two-processes', cohort('split', 'originCalls', 2));

export const FLEET_FAULTS = [lost, reordered, scope];
