export type { ErrorListener } from './error-listener.js';
export type { SinkWrite } from './flusher.js';
export type { Journal, JournalOptions, JournalStats } from './journal.js';
export { type Outbox, type OutboxOptions, openOutbox } from './outbox.js';
export {
  type ReconcileOptions,
  type ReconcileReport,
  type ReconcilerOptions,
  reconcile,
  startReconciler,
} from './reconcile.js';
export type { Relay, RelayStats } from './relay.js';
export {
  type Revision,
  type RevisionEvent,
  type RevisionEvents,
  type RevisionEventsOptions,
  type RevisionEventsStats,
  revisionEvents,
} from './revision-events.js';
export { schemaSql } from './schema.js';
export { type MovingStoreOptions, movingStore } from './store/moving-store.js';
export { logSchemaSql } from './store/schema.js';
export { type PostgresStoreOptions, postgresStore } from './store/store.js';
export { prismaTracking } from './tracking/prisma.js';
export type { TrackedStatement } from './tracking/reads.js';
export { describeTracking, type TrackPoolOptions, trackPool } from './tracking/track-pool.js';
export { type TrackingSqlOptions, trackingSql, untrackingSql } from './tracking/triggers.js';
export type { Committed, Transaction, TransactionOptions } from './transaction.js';
export { type TriggerOptions, triggerSql } from './trigger.js';
