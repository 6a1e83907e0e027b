import { checkOptionNames } from '../model/check.js';
import { type Dependency, type Entry, NO_DEPENDENCIES } from '../model/entry.js';
import { GONE } from '../model/log.js';
import { checkTags, MAX_TAGS_PER_ENTRY, type TagId } from '../model/tags.js';
import { invalidOption, parseDuration } from '../model/units.js';
import type { Read } from '../read/read.js';
import type { Fill } from './fill.js';
import type { FreshnessOverride, LoadContext, Readable } from './load-context.js';
import { readNested } from './nested.js';

const FRESHNESS_OPTIONS = ['ttl', 'staleWhileRevalidate', 'staleIfError', 'keepPrevious'] as const;

/** What a loader said about its value, and what it inherited. Most loaders say nothing, and then there is none. */
export class Notes {
  tags = new Set<TagId>();
  dependencies = new Map<string, Dependency>();
  freshness: { -readonly [Option in keyof FreshnessOverride]?: number } = {};
  cost: number | undefined = undefined;
  /** The least that any nested read allows. */
  freshUntil = Infinity;
  staleWhileRevalidate = Infinity;
  staleIfError = Infinity;
  /** If so, a failure of the load says nothing about its own origin. */
  nestedFailure = false;
  local = false;
  refusal: 'declined' | 'nested-not-stored' | undefined = undefined;
  share = true;

  inherit(entry: Entry): void {
    for (const tag of entry.tags) this.tags.add(tag);
    for (const dependency of entry.dependencies) this.depend(dependency);
    this.local ||= entry.local;
  }

  /** Two answers for one identity are both kept: they cannot both hold, so the value is loaded again. */
  depend(dependency: Dependency): void {
    this.dependencies.set(dependency.identity + dependency.revisions, dependency);
  }
}

/** One call of a loader. It is the loader's `ctx`. */
export class Load implements LoadContext {
  notes: Notes | undefined = undefined;
  /** Fills that its nested reads are waiting for. */
  awaiting: Map<Read, Fill> | undefined = undefined;
  /** What the loader published before its end. */
  partial: { readonly value: unknown } | undefined = undefined;
  /** The loader has been called and has not ended. */
  running = false;
  /** The call of `loadMany` that it is a part of. */
  call: { readonly loads: readonly Load[]; readonly signal: AbortSignal } | undefined = undefined;
  onAbort: ((reason: unknown) => void) | undefined = undefined;
  private controller: AbortController | undefined = undefined;

  constructor(
    readonly fill: Fill,
    readonly startedAt: number,
    /** The local log's position when it began. */
    readonly position: number,
  ) {}

  /** Made on demand: a controller costs as much as the rest of a miss. */
  get signal(): AbortSignal {
    // The rest of a batch may still need what is being fetched for a member that nobody waits for.
    if (this.call !== undefined) return this.call.signal;
    this.controller ??= new AbortController();
    return this.controller.signal;
  }

  /** Of the loads that share a call, the first answers for its time and its failure. */
  get leads(): boolean {
    return this.call === undefined || this.call.loads[0] === this;
  }

  get context(): unknown {
    return this.fill.request.context;
  }

  get idempotencyKey(): string {
    this.fill.idempotencyKey ??= this.fill.core.engine.clock.token();
    return this.fill.idempotencyKey;
  }

  get previous(): unknown {
    return this.previousValue(true);
  }

  previousValue(inherit: boolean): unknown {
    const { core, partition, request, previous } = this.fill;
    const { engine } = core;
    if (previous?.kind !== 'value' || core.staleSince(partition, request.parts, previous) === GONE) return undefined;
    if (engine.hasMemory && engine.trust(engine.clock.now(), 0) !== 'held') return undefined;
    // Without a local log it was last checked before any waiter joined, so to each of them this is a past load.
    if (!engine.hasMemory) this.fill.begun = 0;
    if (inherit) this.note().inherit(previous);
    return core.handOut(previous);
  }

  get<Args, Value>(definition: Readable<Args, Value>, args: Args): Promise<Value> {
    return readNested([this], definition, args) as Promise<Value>;
  }

  addTags(tags: readonly string[]): void {
    const { core } = this.fill;
    checkTags(tags, MAX_TAGS_PER_ENTRY, `${core.name}: ctx.addTags`);
    for (const tag of tags) this.note().tags.add(core.engine.tagId(tag));
  }

  setFreshness(freshness: FreshnessOverride): void {
    const where = `${this.fill.core.name}: ctx.setFreshness`;
    checkOptionNames(freshness, FRESHNESS_OPTIONS, where);
    for (const option of FRESHNESS_OPTIONS) {
      const duration = freshness[option];
      if (duration !== undefined) this.note().freshness[option] = parseDuration(duration, `${where}: ${option}`);
    }
  }

  setCost(cost: number): void {
    if (!Number.isFinite(cost) || cost < 0)
      throw invalidOption(`${this.fill.core.name}: the cost`, 'a number from 0 up');
    this.note().cost = cost;
  }

  noStore(options?: { share?: boolean }): void {
    this.note().refusal = 'declined';
    if (options?.share === false) this.note().share = false;
  }

  renew(): void {
    this.fill.renew(this);
  }

  publish(partial: unknown): void {
    this.partial = { value: partial };
    this.fill.announce(this);
  }

  note(): Notes {
    this.notes ??= new Notes();
    return this.notes;
  }

  /** The tags known so far, apart from the partition's and the resource's. */
  get tags(): readonly TagId[] {
    const declared = this.fill.declaredTags;
    if (this.notes === undefined || this.notes.tags.size === 0) return declared;
    return [...new Set([...declared, ...this.notes.tags])].slice(); // The copy has no spare capacity.
  }

  get dependencies(): readonly Dependency[] {
    return this.notes?.dependencies.size ? [...this.notes.dependencies.values()] : NO_DEPENDENCIES;
  }

  abort(reason: unknown): void {
    this.controller ??= new AbortController();
    this.controller.abort(reason);
    this.onAbort?.(reason);
  }
}
