// All that an adapter may import besides the public API.

export {
  type Backend,
  type ClaimReply,
  ENDING_MS,
  type EntryBackend,
  type FillState,
  HEAD_LENGTH,
  type LoadHealth,
  type LogBackend,
  type LogRecord,
  type LogState,
  type Mark,
  type MemberState,
  type Message,
  type Roster,
  type RosterRequest,
  type Session,
  type SyncReply,
  type SyncRequest,
  type TagHistory,
  type TagTable,
} from '../fleet/backend.js';
export {
  type CoherenceOptions,
  CoherentTier,
  type LogOnlyBackend,
  type RelocatingHost,
  type TierParts,
} from '../fleet/coherent-tier.js';
export { exitGap } from '../fleet/exit-gap.js';
export { viewOf } from '../fleet/host-view.js';
export type { Reconciliation } from '../fleet/reconciler.js';
export { parseStoreOptions } from '../fleet/store-options.js';
export { DEFAULT_TIMEOUT_MS, LEASE_MS } from '../fleet/timing.js';
export { type CacheStatus, cacheStatus, type ForwardReason } from './cache-status.js';
export { sleep, systemClock } from './clock.js';
export { Deadline, retryPause } from './deadline.js';
export { FanOut } from './fan-out.js';
export { CONNECTION_OPTIONS, ownOptions } from './fetch-options.js';
export {
  type CachedRevisions,
  type CacheHandle,
  cacheHandle,
  DefinitionHandle,
  type HeldPermit,
  hasValues,
  isBackground,
  isDisconnected,
  isSpoilt,
  isSwitched,
  peekPrevious,
  permitOf,
  publish,
} from './handles.js';
export { type DefinitionHooks, INTERNAL, type ReadHooks } from './hooks.js';
export { OriginRead } from './load/origin-read.js';
export { andThen, ignore, type Maybe } from './maybe.js';
export { type Bookmark, invalidationSince } from './model/bookmark.js';
export { canonical, isPlainObject, Unencodable } from './model/canonical.js';
export { checkChoice, checkCount, checkFraction, checkOptionNames, checkType } from './model/check.js';
export type { Entry, Freshness } from './model/entry.js';
export { retryAfterMs } from './model/error-class.js';
export { MAX_KEY_LENGTH, type Parts, toPart } from './model/part.js';
export { type Args, SCOPE_FIELDS } from './model/schema.js';
export {
  checkTags,
  EVERYTHING,
  familyOf,
  type InvalidationMode,
  impliedTag,
  MAX_TAG_LENGTH,
  MAX_TAGS_PER_ENTRY,
  MAX_TAGS_PER_INVALIDATION,
  SHAPES,
  type TagId,
} from './model/tags.js';
export { invalidOption, parseBytes, parseDuration } from './model/units.js';
export type { Metric, QueueSource, QueueStats } from './observe/metrics.js';
export { type Probe, quietly } from './observe/observer.js';
export { checkGetOptions, timeoutMs } from './options/call.js';
export type { CommonContext } from './options/context.js';
export type { AnyDefinitionOptions } from './options/contract.js';
export type {
  AllFields,
  ArgsOf,
  DefinitionBehaviour,
  MaybePromise,
  ResourceOf,
  Served,
} from './options/definition-options.js';
export { CACHING_OPTIONS, type CachingOptions, checkScoping, type Scoping } from './options/wrapping.js';
export { POLICIES } from './policy/policies.js';
export { Purges } from './purges.js';
export { isCredential, isHarmless, isTracing } from './request-fields.js';
export { currentLoads, detached, LoadScope } from './scope.js';
export type { Fetched, SideEntries, SideEntry } from './side-entries.js';
export { type LogServer, layoutOf, withLayout } from './store-layout.js';
export type { SharedTier, TierHost } from './tier.js';
export { TrackedCache } from './tracking.js';
