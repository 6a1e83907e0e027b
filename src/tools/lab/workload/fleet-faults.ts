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
  .resource('notice')
  .ask(200, 'notice-first', 'notice', { process: 1 })
  .happen({ kind: 'message-loss-start', at: 250 })
  .change(260, 'notice', { generation: 42 })
  .announce(270, 'notice', 42)
  .ask(900, 'notice-unheard', 'notice', { process: 1 })
  .happen({ kind: 'message-loss-end', at: 950 })
  .claim(
    'guarantee',
    'A process that gets no message learns when it renews its lease',
    'fleet-unguarded',
    request('notice-unheard', 'reason', 'invalidated'),
  )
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
  .claim('guarantee', 'One event is applied, besides that of fault 11', 'guarded', metric('eventsApplied', 2))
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
  .claim('guarantee', 'With one, there is one load', 'fleet', cohort('split', 'originCalls', 1))
  .claim('guarantee', 'And the scope is the fleet', 'fleet', request('split-there', 'coordination', 'fleet'))
  .claim('measured', 'The other process waits no longer', 'fleet', request('split-there', 'latencyMs', 30.5))
  .control('With no store, each process loads', 'two-processes', cohort('split', 'originCalls', 2));

const layers = new Scenario(14, 'memory holds generation 41, and the shared store 42')
  .resource('manual')
  .ask(0, 'manual-first', 'manual')
  .change(20, 'manual', { generation: 42 })
  // Otherwise the unguarded process would take 41 from the store, and never load 42.
  .happen({ kind: 'evict-shared', at: 30 })
  .ask(40, 'manual-elsewhere', 'manual', { process: 1 })
  .ask(80, 'manual-again', 'manual')
  .claim('guarantee', 'Memory is refused', 'fleet', request('manual-again', 'answerId', 'manual-new'))
  .claim('measured', 'The store answers, with no load', 'fleet', request('manual-again', 'layer', 'redis'))
  .control('The store has generation 42', 'fleet-unguarded', request('manual-elsewhere', 'answerId', 'manual-new'))
  .control('Memory serves 41 over it', 'fleet-unguarded', cohort('manual-again', 'unsafeHits', 1));

export const FLEET_FAULTS = [lost, reordered, scope, layers];
