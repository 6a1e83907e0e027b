import { MISS_REASONS, type MissReason } from '../model/decision.js';

/** One definition's running totals. `DefinitionStats` says what each means. */
export class Counters {
  freshHits = 0;
  staleWhileRevalidateHits = 0;
  staleIfErrorHits = 0;
  sharedHits = 0;
  hitBytes = 0;
  missBytes = 0;
  costSaved = 0;
  misses = Object.fromEntries(MISS_REASONS.map((reason) => [reason, 0])) as Record<MissReason, number>;
  bypasses = 0;
  errors = 0;
  forbidden = 0;
  coalescedWaiters = 0;
  originCalls = 0;
  originMs = 0;
  /** Loads begun for the cache, and the gaps that they were begun for. */
  fillAttempts = 0;
  fillEpisodes = 0;
  refreshes = 0;
  failedFills = 0;
  fencedFills = 0;
  rejectedFills = 0;
  unknownOutcomes = 0;
  evictions = 0;
  admissionRejects = 0;
  reclaimed = 0;
  audited = 0;
  auditMismatches = 0;
}
