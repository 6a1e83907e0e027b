import type { Detailed } from '../../core/model/decision.js';
import type { CacheStats } from '../../core/observe/stats.js';
import type { Answer, Asking } from './answer.js';
import { toResolution } from './lab-clock.js';
import type { Plan } from './manifest/plan.js';
import type { Config } from './manifest/schema.js';
import { judge } from './oracle.js';
import type { Origin } from './origin.js';
import { type CohortStats, isHit, type Metrics, type Outcome, variantsOf } from './results.js';

const ratio = (part: number, whole: number): number => (whole === 0 ? 0 : Number((part / whole).toFixed(6)));

/** The value at rank `ceil(percent x N / 100)` of the sorted samples. */
export function nearestRank(sorted: ArrayLike<number>, percent: number): number {
  return sorted.length === 0 ? 0 : sorted[Math.ceil((percent * sorted.length) / 100) - 1];
}

const DISTINGUISHING = [
  'decision',
  'reason',
  'layer',
  'coalesced',
  'notStored',
  'latencyMs',
  'answerId',
  'safe',
] as const;

/** One config's books: every answer with the oracle's verdict on it, and the totals. */
export class Tally {
  readonly outcomes: Outcome[];
  readonly cohorts: CohortStats[];
  finished = 0;
  private readonly latencies: Float64Array;
  private readonly asked = { bytes: 0, computeUnits: 0 };
  private readonly hits = { all: 0, bytes: 0, safe: 0, safeBytes: 0, semantic: 0, semanticFalse: 0 };
  private readonly staleHits = { staleWhileRevalidate: 0, staleIfError: 0 };
  private readonly misses = { coalesced: 0, unsafe: 0, tooLarge: 0, failed: 0 };

  constructor(
    private readonly plan: Plan,
    private readonly config: Config,
  ) {
    this.outcomes = new Array(plan.requests.length);
    this.latencies = new Float64Array(plan.totalRequests);
    this.cohorts = Array.from({ length: plan.cohortIndex.size }, () => ({
      requests: 0,
      hits: 0,
      unsafeHits: 0,
      originCalls: 0,
      coalescedWaiters: 0,
      errors: 0,
    }));
  }

  answered(asking: Asking, detailed: Detailed<Answer>, now: number): void {
    const { value, outcome: decision, coalesced } = detailed;
    const mismatches = judge(asking, value, { decision, coalesced }, this.config);
    const outcome: Outcome = {
      count: 1,
      at: asking.event.at,
      resourceId: asking.event.resourceId,
      decision,
      reason: detailed.reason,
      layer: detailed.layer,
      coordination: detailed.coordination,
      coalesced,
      notStored: detailed.notStored?.reason,
      latencyMs: this.latencyOf(asking, now),
      load: value.load,
      answerId: value.payload,
      truth: asking.truth.resource.answerId,
      safe: mismatches === undefined,
      mismatches,
      others: undefined,
    };
    if (isHit(outcome)) this.countHit(asking, outcome, value);
    else if (!outcome.safe) this.misses.unsafe++;
    if (outcome.notStored === 'too-large' && !outcome.coalesced) this.misses.tooLarge++;
    this.record(asking, outcome);
  }

  failed(asking: Asking, code: string, coalesced: boolean, now: number): void {
    this.misses.failed++;
    asking.cohort.errors++;
    this.record(asking, {
      count: 1,
      at: asking.event.at,
      resourceId: asking.event.resourceId,
      decision: 'error',
      reason: code,
      layer: null,
      coordination: null,
      coalesced,
      notStored: undefined,
      latencyMs: this.latencyOf(asking, now),
      load: null,
      answerId: null,
      truth: asking.truth.resource.answerId,
      safe: true,
      mismatches: undefined,
      others: undefined,
    });
  }

  /** `engines` supply only what happens out of a request's sight: evictions, refusals and overrun loads. */
  metrics(
    origin: Origin,
    engines: readonly CacheStats[],
    repairs: Pick<Metrics, 'eventsApplied' | 'eventsIgnored' | 'reconciled'>,
  ): Metrics {
    const { hits, misses, asked, finished } = this;
    const sum = (figure: (stats: CacheStats) => number): number => engines.reduce((all, one) => all + figure(one), 0);
    const sorted = this.latencies.sort();
    const rank = (percent: number): number => nearestRank(sorted, percent);
    return {
      requests: finished,
      requestHitRate: ratio(hits.all, finished),
      safeRequestHitRate: ratio(hits.safe, finished),
      byteHitRate: ratio(hits.bytes, asked.bytes),
      safeByteHitRate: ratio(hits.safeBytes, asked.bytes),
      computeSavedRatio: ratio(asked.computeUnits - origin.computeUnits, asked.computeUnits),
      originCalls: origin.calls,
      fillAmplification: ratio(origin.calls, origin.episodes),
      staleHits: this.staleHits,
      unsafeHits: hits.all - hits.safe,
      unsafeSharedLoads: misses.unsafe,
      semanticCandidateHits: hits.semantic,
      semanticFalseHits: hits.semanticFalse,
      evictions: sum((stats) => stats.evictions),
      admissionRejects: sum((stats) => stats.admissionRejects) + misses.tooLarge,
      coalescedWaiters: misses.coalesced,
      fencedWritesRejected: sum((stats) => stats.fencedFills),
      staleFillRejected: sum((stats) => stats.rejectedFills),
      unknownOutcomes: sum((stats) => stats.unknownOutcomes),
      errors: misses.failed,
      ...repairs,
      latencyMs: { p50: rank(50), p95: rank(95), p99: rank(99), max: rank(100) },
    };
  }

  private latencyOf({ askedAt }: Asking, now: number): number {
    return toResolution(now - askedAt + this.plan.manifest.lookupLatencyMs);
  }

  private countHit({ truth, cohort }: Asking, { decision, safe }: Outcome, answer: Answer): void {
    const { hits } = this;
    const { id, bytes, answerId } = truth.resource;
    hits.all++;
    hits.bytes += bytes;
    cohort.hits++;
    if (safe) {
      hits.safe++;
      hits.safeBytes += bytes;
    } else cohort.unsafeHits++;
    if (decision === 'stale-while-revalidate') this.staleHits.staleWhileRevalidate++;
    if (decision === 'stale-if-error') this.staleHits.staleIfError++;
    if (answer.version.resource.id === id) return;
    hits.semantic++;
    if (answer.payload !== answerId) hits.semanticFalse++;
  }

  private record({ index, cohort, truth }: Asking, outcome: Outcome): void {
    this.latencies[this.finished++] = outcome.latencyMs;
    this.asked.bytes += truth.resource.bytes;
    this.asked.computeUnits += truth.resource.computeUnits;
    cohort.requests++;
    if (outcome.coalesced) {
      this.misses.coalesced++;
      cohort.coalescedWaiters++;
    }
    const first = this.outcomes[index];
    if (first === undefined) {
      this.outcomes[index] = outcome;
      return;
    }
    const same = variantsOf(first).find((known) => DISTINGUISHING.every((field) => known[field] === outcome[field]));
    if (same === undefined) first.others = [...(first.others ?? []), outcome];
    else same.count++;
  }
}
