import type { DefinitionCore } from './core/core.js';
import { INTERNAL } from './core/hooks.js';
import type { Decision, Detailed } from './core/model/decision.js';
import type { Parts } from './core/model/part.js';
import type { Args } from './core/model/schema.js';
import { decisionOf } from './core/observe/evidence.js';
import { keyHash } from './core/observe/observer.js';
import { type DefinitionStats, statsOf } from './core/observe/stats.js';
import { checkGetOptions } from './core/options/call.js';
import type { GetOptions, InvalidateOptions, ScopeId, WarmOptions } from './core/options/definition-options.js';
import { quickHit } from './core/read/hit.js';
import { getMany, type WarmReport, warm } from './core/read/many.js';
import { explain, peek } from './core/read/peek.js';
import { Read, type ReadOptions } from './core/read/read.js';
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
  /** What a `get` would do now, and why. It changes nothing. */
  explain<Given extends A>(
    args: OnlyKeyFields<Given, A>,
    ...options: WithContext<Pick<GetOptions<C>, 'context' | 'bypass'>, C>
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

/** The facade: it checks the arguments and hands over. */
export class DefinitionFacade implements Definition<Args, unknown> {
  declare readonly [INTERNAL]: DefinitionCore;
  readonly name: string;
  readonly contract: FreshnessContract;

  constructor(core: DefinitionCore) {
    const { schema, ttl, staleWhileRevalidate, staleIfError } = core.contract;
    // Not enumerable, so that logging a definition prints no keys or values.
    Object.defineProperty(this, INTERNAL, { value: core });
    this.name = core.name;
    this.contract = Object.freeze({ scope: schema.scope, ttl, staleWhileRevalidate, staleIfError });
  }

  get(args: Args, options?: ReadOptions): Promise<unknown> {
    const core = this[INTERNAL];
    try {
      if (options !== undefined) checkGetOptions(options);
      const parts = core.contract.schema.read(args);
      const hit = quickHit(core, parts, options, true);
      return hit === undefined ? this.read(parts, options).run() : (hit as Promise<unknown>);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  getMany(argsList: readonly Args[], options?: ReadOptions): Promise<unknown[]> {
    return getMany(this[INTERNAL], argsList, options);
  }

  async getDetailed(args: Args, options?: ReadOptions): Promise<Detailed<unknown>> {
    if (options !== undefined) checkGetOptions(options);
    const read = this.read(this.identify(args), options);
    const value = await read.run();
    return Object.assign(decisionOf(read), { value });
  }

  getIfFresh(args: Args, options?: ReadOptions): unknown {
    if (options !== undefined) checkGetOptions(options);
    const parts = this.identify(args);
    const hit = quickHit(this[INTERNAL], parts, options, false);
    return hit === undefined ? peek(this.read(parts, options)) : hit;
  }

  async explain(args: Args, options?: ReadOptions): Promise<Decision> {
    if (options !== undefined) checkGetOptions(options);
    this[INTERNAL].engine.checkOpen();
    return explain(this.read(this.identify(args), options));
  }

  warm(argsList: Iterable<Args> | AsyncIterable<Args>, options: WarmOptions = {}): Promise<WarmReport> {
    return warm(this[INTERNAL], argsList, options);
  }

  async invalidate(resource: Args, options?: InvalidateOptions): Promise<Receipt> {
    return this[INTERNAL].engine.invalidate(this.tagsFor(resource), options);
  }

  async invalidateAll(target?: { tenant: ScopeId }, options?: InvalidateOptions): Promise<Receipt> {
    const { engine, shelf } = this[INTERNAL];
    return engine.invalidate(shelf.implied.toInvalidateAll(target), options);
  }

  tagsFor(resource: Args): string[] {
    const { contract, shelf } = this[INTERNAL];
    const parts = this.identify(resource);
    contract.schema.check(parts, true);
    return shelf.implied.toInvalidate(parts);
  }

  keyHash(args: Args): string {
    return keyHash(this[INTERNAL], this.read(this.identify(args), undefined).parts);
  }

  stats(): DefinitionStats {
    return statsOf([this[INTERNAL]]);
  }

  private identify(args: Args): Parts {
    return this[INTERNAL].contract.schema.read(args);
  }

  private read(parts: Parts, options: ReadOptions | undefined): Read {
    this[INTERNAL].contract.schema.check(parts);
    return new Read(this[INTERNAL], parts, options);
  }
}
