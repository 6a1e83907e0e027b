// What a run finds: the members of `cache-lab-report/v1`.
import type { Decision, Failure, NotStoredReason } from '../../core/model/decision.js';
import type { Assertion, Config } from './manifest/schema.js';

export const REPORT_VERSION = 'cache-lab-report/v1';

const PLAIN_METRICS = [
  'requests',
  'requestHitRate',
  'safeRequestHitRate',
  'byteHitRate',
  'safeByteHitRate',
  'computeSavedRatio',
  'originCalls',
  'fillAmplification',
  'unsafeHits',
  'unsafeSharedLoads',
  'semanticCandidateHits',
  'semanticFalseHits',
  'evictions',
  'admissionRejects',
  'coalescedWaiters',
  'fencedWritesRejected',
  'staleFillRejected',
  'unknownOutcomes',
  'errors',
  'eventsApplied',
  'eventsIgnored',
  'reconciled',
] as const;
const STALE_KINDS = ['staleWhileRevalidate', 'staleIfError'] as const;
const PERCENTILES = ['p50', 'p95', 'p99', 'max'] as const;
const COHORT_STATS = ['requests', 'hits', 'unsafeHits', 'originCalls', 'coalescedWaiters', 'errors'] as const;

type Figures<Names extends readonly string[]> = Record<Names[number], number>;

export interface Metrics extends Figures<typeof PLAIN_METRICS> {
  staleHits: Figures<typeof STALE_KINDS>;
  latencyMs: Figures<typeof PERCENTILES>;
}

export type CohortStats = Figures<typeof COHORT_STATS>;

/** One way in which an answer differs from what its request was owed. */
export interface Mismatch {
  readonly field: string;
  readonly served: string | number | boolean | null;
  readonly truth: string | number | boolean | null;
}

/** The engine's decision and the oracle's verdict, for `count` of one event's requests. */
export interface Outcome {
  count: number;
  readonly at: number;
  readonly resourceId: string;
  readonly decision: (Decision | Failure)['outcome'];
  /** The engine's reason; for an error, its code. */
  readonly reason: string;
  readonly layer: Decision['layer'] | null;
  readonly coordination: Decision['coordination'] | null;
  readonly coalesced: boolean;
  readonly notStored: NotStoredReason | undefined;
  readonly latencyMs: number;
  /** Which of the resource's origin calls made the answer, from 1. A planted answer has 0. */
  readonly load: number | null;
  readonly answerId: string | null;
  /** The right `answerId` when the request was made. */
  readonly truth: string;
  readonly safe: boolean;
  readonly mismatches: readonly Mismatch[] | undefined;
  /** The outcomes of the event's other requests, where they differ in more than `load`. */
  others: Outcome[] | undefined;
}

const OUTCOME_FIELDS = [
  'decision',
  'reason',
  'layer',
  'coordination',
  'coalesced',
  'notStored',
  'latencyMs',
  'load',
  'answerId',
  'truth',
  'safe',
] as const satisfies (keyof Outcome)[];

/** What an assertion's `field` may name. */
export const ASSERTABLE = {
  config: [
    ...PLAIN_METRICS,
    ...STALE_KINDS.map((kind) => `staleHits.${kind}`),
    ...PERCENTILES.map((rank) => `latencyMs.${rank}`),
  ],
  cohort: COHORT_STATS,
  request: OUTCOME_FIELDS,
} as const;

export interface ConfigResult {
  readonly config: Config;
  readonly metrics: Metrics;
  /** In the order of the plan's requests, and of its cohorts. */
  readonly outcomes: readonly Outcome[];
  readonly cohorts: readonly CohortStats[];
}

export interface AssertionResult
  extends Pick<Assertion, 'id' | 'description' | 'topic' | 'evidence' | 'negativeControl'> {
  readonly passed: boolean;
  readonly expected: string;
  readonly actual: string;
}

/** A read that waited for another process's load finds a fresh entry, but has shared a load like any other waiter. */
export function isHit({ decision, coalesced }: Pick<Outcome, 'decision' | 'coalesced'>): boolean {
  return (
    decision === 'stale-if-error' || (!coalesced && (decision === 'fresh' || decision === 'stale-while-revalidate'))
  );
}

export function unsafeAnswers({ metrics }: Pick<ConfigResult, 'metrics'>): number {
  return metrics.unsafeHits + metrics.unsafeSharedLoads;
}

/** Every distinct outcome of one request event. */
export function variantsOf(outcome: Outcome): readonly Outcome[] {
  return outcome.others === undefined ? [outcome] : [outcome, ...outcome.others];
}
