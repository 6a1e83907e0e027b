import type { Duration } from '../model/units.js';

/** A definition, as far as a nested read needs one. */
export interface Readable<Args, Value> {
  get(args: Args, options: never): Promise<Value>;
}

/** One value's freshness, where it differs from the definition's. */
export interface FreshnessOverride {
  ttl?: Duration;
  staleWhileRevalidate?: Duration;
  staleIfError?: Duration;
  keepPrevious?: Duration;
}

/** What `load` and `loadMany` both get. In `loadMany`, each call applies to every value of the batch. */
export interface CommonContext<C> {
  /** Aborts on a timeout or a takeover, and when nobody waits for a result that cannot be stored. */
  readonly signal: AbortSignal;
  /** The `context` of the read that started this load, in the foreground or the background. */
  readonly context: C;
  /** Random, and the same for a load that takes this one over. */
  readonly idempotencyKey: string;
  /**
   * Reads another definition. This value inherits its tags and revisions and cannot outlive its freshness.
   *
   * @example
   * load: async ({ tenant, id }: Args, ctx) => render(await ctx.get(documents, { tenant, id }))
   */
  get<Args, Value>(definition: Readable<Args, Value>, args: NoInfer<Args>): Promise<Value>;
  /** `get` for several keys, whose misses share one call of `loadMany`. */
  getMany<Args, Value>(definition: Readable<Args, Value>, argsList: readonly NoInfer<Args>[]): Promise<Value[]>;
  /**
   * Fills another definition's entry with a value that this load has just read from the origin. It must be what that
   * definition's loader would return, and `tags` what that loader would add.
   *
   * @example
   * for (const row of rows) ctx.prime(documents, { tenant, id: row.id }, row);
   */
  prime<Args, Value>(
    definition: Readable<Args, Value>,
    args: NoInfer<Args>,
    value: NoInfer<Value>,
    options?: { tags?: readonly string[] },
  ): void;
  addTags(tags: readonly string[]): void;
  setFreshness(freshness: FreshnessOverride): void;
  /** What a miss costs, for `loadMsSaved` and the policy, to which all up to 0.125 are equal. Default: its milliseconds. */
  setCost(cost: number): void;
  /** Returns the value without storing it. With `share: false`, other waiters load their own. */
  noStore(options?: { share?: boolean }): void;
  /** Says that the load is alive, which starts its `lease` again. */
  renew(): void;
}

/** The second argument of `load`. Annotate it as `LoadContext<MyContext, MyValue>` to type `context` and `previous`. */
export interface LoadContext<C = unknown, V = unknown> extends CommonContext<C> {
  /**
   * The value being replaced, for a conditional refresh. `undefined` after a hard invalidation or a change of
   * revisions. A load that reads it inherits its tags.
   */
  readonly previous: V | undefined;
}

/** The second argument of `loadMany`. */
export interface BatchContext<C = unknown> extends CommonContext<C> {
  /** One context per value, in the order of the arguments. */
  readonly each: readonly LoadContext<C>[];
}
