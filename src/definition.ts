import { INTERNAL, type ReadOptions } from './core/hooks.js';
import type { Decision, Detailed } from './core/model/decision.js';
import type { Args, ScopeId } from './core/model/schema.js';
import { saltedHash } from './core/observe/report.js';
import { type DefinitionStats, statsOf } from './core/observe/stats.js';
import type { GetOptions, InvalidateOptions, WarmOptions } from './core/options/definition-options.js';
import type { Reader, WarmReport } from './core/reader.js';
import type { Receipt } from './core/tier.js';

/** The options of a read. They are required, with their `context`, if the definition's callbacks declare one. */
type WithContext<Options, C> = undefined extends C ? [options?: Options] : [options: Options & { context: C }];

/** The compiler flags a stray field by itself only in a literal, and a filter more often comes in a variable. */
type OnlyKeyFields<Given, A> = Given & {
  [Field in string extends keyof A ? never : Exclude<keyof Given, keyof A>]: never;
};

/** A definition's default freshness, in milliseconds. */
export interface FreshnessContract {
  readonly scope: 'public' | 'tenant' | 'principal';
  readonly ttl: number;
  readonly staleWhileRevalidate: number;
  readonly staleIfError: number;
}

/** One kind of cached value, as `cache.define` returns it. */
export interface Definition<A, V, C = unknown, Resource = A> {
  readonly name: string;
  readonly contract: FreshnessContract;

  /**
   * The value: from the cache if it may still be served, else from `load`.
   *
   * @example
   * const document = await documents.get({ tenant: 'acme', id: 7 }, { signal, timeout: '2s' });
   */
  get<Given extends A>(args: OnlyKeyFields<Given, A>, ...options: WithContext<GetOptions<C>, C>): Promise<V>;
  /** The values in order. With `loadMany`, what is missing takes one load per scope. */
  getMany<Given extends A>(
    argsList: readonly OnlyKeyFields<Given, A>[],
    ...options: WithContext<GetOptions<C>, C>
  ): Promise<V[]>;
  /** The value, with the decision and its evidence. */
  getDetailed<Given extends A>(
    args: OnlyKeyFields<Given, A>,
    ...options: WithContext<GetOptions<C>, C>
  ): Promise<Detailed<V>>;
  /** A fresh value from memory, or `undefined`. It never loads, and never waits for `revisions` or `authorize`. */
  getIfFresh<Given extends A>(
    args: OnlyKeyFields<Given, A>,
    ...options: WithContext<Pick<GetOptions<C>, 'context'>, C>
  ): V | undefined;
  /** What a `get` would do now, and why. It changes nothing. `tags: true` adds the entry's tags, which spell out key fields. */
  explain<Given extends A>(
    args: OnlyKeyFields<Given, A>,
    ...options: WithContext<Pick<GetOptions<C>, 'context' | 'bypass'> & { tags?: boolean }, C>
  ): Promise<Decision>;
  /** Loads what is missing, at a limited rate. A failed load is counted and does not stop the rest. */
  warm(argsList: Iterable<A> | AsyncIterable<A>, ...options: WithContext<WarmOptions<C>, C>): Promise<WarmReport>;

  /**
   * Invalidates one resource for every principal, every version and every other key field. Call it after the commit.
   *
   * @example
   * await documents.invalidate({ tenant: 'acme', id: 7 });
   */
  invalidate(resource: Resource, options?: InvalidateOptions): Promise<Receipt>;
  /** Invalidates the whole definition, or one tenant's part of it. */
  invalidateAll(target?: { tenant: ScopeId }, options?: InvalidateOptions): Promise<Receipt>;
  /** `invalidate(resource)` as tags, for an outbox or a message. They spell out the resource's fields. */
  tagsFor(resource: Resource): string[];

  /** The hash under which decisions and `hottestKeys` name these arguments. */
  keyHash(args: A): string;
  stats(): DefinitionStats;
}

/** The facade over a definition's reader. */
export class DefinitionFacade implements Definition<Args, unknown> {
  declare readonly [INTERNAL]: Reader;
  readonly name: string;
  readonly contract: FreshnessContract;

  constructor(reader: Reader) {
    const { schema, ttl, staleWhileRevalidate, staleIfError } = reader.entries.contract;
    // Not enumerable, so that logging a definition prints no keys or values.
    Object.defineProperty(this, INTERNAL, { value: reader });
    this.name = schema.name;
    this.contract = Object.freeze({ scope: schema.scope, ttl, staleWhileRevalidate, staleIfError });
  }

  get(args: Args, options?: ReadOptions): Promise<unknown> {
    return this[INTERNAL].get(args, options);
  }

  getMany(argsList: readonly Args[], options?: ReadOptions): Promise<unknown[]> {
    return this[INTERNAL].getMany(argsList, options);
  }

  getDetailed(args: Args, options?: ReadOptions): Promise<Detailed<unknown>> {
    return this[INTERNAL].getDetailed(args, options);
  }

  getIfFresh(args: Args, options?: ReadOptions): unknown {
    return this[INTERNAL].getIfFresh(args, options);
  }

  explain(args: Args, options?: ReadOptions): Promise<Decision> {
    return this[INTERNAL].explain(args, options);
  }

  warm(argsList: Iterable<Args> | AsyncIterable<Args>, options: WarmOptions = {}): Promise<WarmReport> {
    return this[INTERNAL].warm(argsList, options);
  }

  async invalidate(resource: Args, options?: InvalidateOptions): Promise<Receipt> {
    return this[INTERNAL].entries.engine.invalidate(this.tagsFor(resource), options);
  }

  async invalidateAll(target?: { tenant: ScopeId }, options?: InvalidateOptions): Promise<Receipt> {
    const { engine, index } = this[INTERNAL].entries;
    return engine.invalidate(index.implied.toInvalidateAll(target), options);
  }

  tagsFor(resource: Args): string[] {
    const { contract, index } = this[INTERNAL].entries;
    const parts = contract.schema.read(resource);
    contract.schema.check(parts, true);
    return index.implied.toInvalidate(parts);
  }

  keyHash(args: Args): string {
    const { contract, engine } = this[INTERNAL].entries;
    return saltedHash(contract.schema.identity(contract.schema.identify(args)), engine.salt);
  }

  stats(): DefinitionStats {
    return statsOf([this[INTERNAL].entries.counters]);
  }
}
