import type { Entries } from '../entries.js';
import type { ReadHooks } from '../hooks.js';
import type { Evidence } from '../model/decision.js';
import { AGELESS, type Dependency, type Entry, NO_DEPENDENCIES, type Stamp } from '../model/entry.js';
import type { Parts } from '../model/part.js';
import type { TagId } from '../model/tags.js';
import type { FreshnessOverride } from '../options/context.js';
import type { FillLease } from '../tier.js';

/** `cached` stores its value. `private` does not. `bypass` is a plain call, outside the origin's limits too. */
export type LoadMode = 'cached' | 'private' | 'bypass';

/** What the read that starts a load gives it. */
export interface LoadRequest {
  readonly parts: Parts;
  readonly context: unknown;
  readonly mode: LoadMode;
  /** What the authority said before the load. */
  readonly revisions: string | undefined;
  readonly previous?: Entry | undefined;
  /** How many loads are waiting for this one, one inside the other. */
  readonly depth: number;
  readonly hooks?: ReadHooks | undefined;
  /** The same for all reads of one `getMany`. */
  readonly many?: object | undefined;
  /** The read does not wait for it. */
  readonly background: boolean;
}

/** The flight that a load belongs to, as the load sees it. */
export interface LoadOwner {
  readonly idempotencyKey: string;
  readonly declaredTags: readonly TagId[];
  readonly lease: FillLease | undefined;
  isCurrent(load: Load): boolean;
  /** The result will be right only for the read that started it. */
  unshare(load: Load): void;
  announce(load: Load): void;
}

/** The call of `load` or `loadMany` that a load is a part of. */
export interface LoadCall {
  readonly signal: AbortSignal;
  readonly isBatch: boolean;
  /** The flights that its nested reads are waiting for. */
  readonly awaited: Iterable<Awaitable>;
  startWaiting(read: object, flight: Awaitable): void;
  stopWaiting(read: object): void;
  renew(): void;
}

export interface Awaitable {
  readonly call: LoadCall | undefined;
}

/** What a load has read or added. Most loads have neither, and then there is none. */
export class Inherited {
  readonly tags = new Set<TagId>();
  readonly dependencies = new Map<string, Dependency>();
  /** The least that any nested read allows. */
  freshUntil = Infinity;
  staleWhileRevalidate = Infinity;
  staleIfError = Infinity;
  local = false;

  addTags(tags: Iterable<TagId>): void {
    for (const tag of tags) this.tags.add(tag);
  }

  /** Two answers for one identity are both kept: they cannot both hold, so the value is loaded again. */
  depend(dependencies: Iterable<Dependency>): void {
    for (const inner of dependencies) this.dependencies.set(inner.identity + inner.revisions, inner);
  }

  limit(inner: Pick<Entry, 'freshUntil' | 'staleWhileRevalidate' | 'staleIfError' | 'local'>): void {
    this.freshUntil = Math.min(this.freshUntil, inner.freshUntil);
    this.staleWhileRevalidate = Math.min(this.staleWhileRevalidate, inner.staleWhileRevalidate);
    this.staleIfError = Math.min(this.staleIfError, inner.staleIfError);
    this.local ||= inner.local;
  }
}

const OF_ANY_AGE = { ...AGELESS, staleWhileRevalidate: Infinity };

/** One identity's part in one call of a loader: when it began, what it read, and what the loader said about its value. */
export class Load implements Stamp {
  resource: TagId = 0;
  /** How far behind the origin may be. */
  readonly lagMs: number;
  inherited: Inherited | undefined = undefined;
  freshness: { readonly [Option in keyof FreshnessOverride]?: number } | undefined = undefined;
  cost: number | undefined = undefined;
  refusal: Evidence['notStored'] = undefined;
  /** Whether reads besides the one that started it may have its result. */
  shared = true;
  /** A nested read failed, so a failure of this load says nothing about its own origin. */
  nestedFailure = false;
  /** It has looked at the previous value. */
  sawPrevious = false;
  /** What the loader published before its end. */
  partial: { readonly value: unknown } | undefined = undefined;

  constructor(
    readonly entries: Entries,
    readonly request: LoadRequest,
    readonly owner: LoadOwner,
    readonly call: LoadCall,
    readonly startedAt: number,
    /** The local log's position when it began. */
    readonly position: number,
    /** The engine's sequence number then. A read with a lower one began earlier. */
    readonly begun: number,
  ) {
    this.lagMs = entries.contract.originLag;
  }

  /** The tags known so far, apart from the partition's and the resource's. */
  get tags(): readonly TagId[] {
    const { declaredTags } = this.owner;
    if (!this.inherited?.tags.size) return declaredTags;
    return [...new Set([...declaredTags, ...this.inherited.tags])].slice(); // The copy has no spare capacity.
  }

  get dependencies(): readonly Dependency[] {
    return this.inherited?.dependencies.size ? [...this.inherited.dependencies.values()] : NO_DEPENDENCIES;
  }

  inherit(): Inherited {
    this.inherited ??= new Inherited();
    return this.inherited;
  }

  /** With `inherit`, this load's value goes when the previous one would have. */
  previous(inherit: boolean): unknown {
    const { entries } = this;
    const { parts, previous } = this.request;
    if (previous?.kind !== 'value') return undefined;
    const now = entries.engine.clock.now();
    const verdict = entries.judge(parts, previous, OF_ANY_AGE, entries.engine.trustForLoads(now), now);
    if (verdict.outcome === 'miss') return undefined;
    this.sawPrevious = true;
    if (inherit) {
      this.inherit().addTags(previous.tags);
      this.inherit().depend(previous.dependencies);
      this.inherit().limit({ ...OF_ANY_AGE, staleIfError: Infinity, local: previous.local });
    }
    return entries.handOut(previous);
  }

  setFreshness(freshness: NonNullable<Load['freshness']>): void {
    this.freshness = { ...this.freshness, ...freshness };
  }

  setCost(cost: number): void {
    this.cost = cost;
  }

  /** The loader's own word comes before any other reason. */
  refuse(refusal: NonNullable<Load['refusal']>, shared: boolean): void {
    if (this.refusal === undefined || refusal.reason === 'declined') this.refusal = refusal;
    if (shared || !this.shared) return;
    this.shared = false;
    this.owner.unshare(this);
  }

  nestedReadFailed(): void {
    this.nestedFailure = true;
  }

  publish(value: unknown): void {
    this.partial = { value };
    this.owner.announce(this);
  }
}
