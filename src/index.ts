export { type Cache, createCache } from './cache.js';
export type { Clock, Timer } from './clock.js';
export type { Definition, FreshnessContract } from './definition.js';
export { type ErrorCode, SafehitError } from './errors.js';
export type { BatchContext, FreshnessOverride, LoadContext } from './fill/load-context.js';
export type { Revisions } from './guard/entry.js';
export type { HotKey } from './memory/inventory.js';
export type { Decision, Detailed, ErrorClass, HitReason, MissReason, NotStoredReason } from './observe/decision.js';
export { DECISION_CHANNEL, type DecisionEvent } from './observe/observer.js';
export type { CacheStats, DefinitionStats, TenantStats } from './observe/stats.js';
export type { CacheOptions, TenantQuota } from './options/cache-options.js';
export type {
  DefinitionOptions,
  GetOptions,
  InvalidateOptions,
  InvalidationTarget,
  Scope,
  ScopeId,
  WarmOptions,
} from './options/definition-options.js';
export type { ByteSize, Duration } from './options/units.js';
export type { PolicyName } from './policy/policies.js';
export type { Capacity, Policy, PolicyFactory } from './policy/policy.js';
export type { WarmReport } from './read/many.js';
export type { Receipt, Store, TierStatus } from './shared/tier.js';
export { type BreakEven, type BreakEvenCosts, type BreakEvenPoint, breakEven } from './trace/break-even.js';
export { recordTrace, type TraceRecorder, type TraceRecorderOptions } from './trace/recorder.js';
export type { ValueClass, ValueMode } from './values/values.js';
