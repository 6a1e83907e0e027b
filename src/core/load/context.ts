// A loader's `ctx`. Its functions are bound, and nothing on it leads to the engine, so it can be destructured and logged.
import type { Entries } from '../entries.js';
import { INTERNAL, internalOf } from '../hooks.js';
import { checkOptionNames } from '../model/check.js';
import { SafehitError } from '../model/errors.js';
import type { Args } from '../model/schema.js';
import { checkTags, MAX_TAGS_PER_ENTRY, type TagId } from '../model/tags.js';
import { invalidOption, parseDuration } from '../model/units.js';
import type { BatchContext, CommonContext, FreshnessOverride, LoadContext } from '../options/context.js';
import { untracked } from '../scope.js';
import { prime } from './commit.js';
import { inheritedBy, type Load, type Outer } from './load.js';
import { strangerIn } from './nested.js';

const FRESHNESS_OPTIONS = ['ttl', 'staleWhileRevalidate', 'staleIfError', 'keepPrevious'] as const;

/** What stands behind a definition, as far as a loader can use it. */
export interface Nestable {
  readonly entries: Entries;
  getFor(outer: Outer, args: Args): Promise<unknown>;
  getMany(argsList: readonly Args[], options: undefined, outer: Outer): Promise<unknown[]>;
}

function nestable(definition: unknown, where: string): Nestable {
  return internalOf<Nestable>(definition, 'entries', `${where}: the definition`, 'cache.define()');
}

class Context implements LoadContext {
  readonly context: unknown;
  readonly get: CommonContext<unknown>['get'];
  readonly getMany: CommonContext<unknown>['getMany'];
  readonly prime: CommonContext<unknown>['prime'];
  readonly addTags: CommonContext<unknown>['addTags'];
  readonly setFreshness: CommonContext<unknown>['setFreshness'];
  readonly setCost: CommonContext<unknown>['setCost'];
  readonly noStore: CommonContext<unknown>['noStore'];
  readonly renew: CommonContext<unknown>['renew'];
  readonly #load: Load;

  constructor(loads: readonly Load[]) {
    this.#load = loads[0];
    this.context = loads[0].request.context;
    // Assigned straight to a property, an arrow function goes to V8's old generation, and takes the whole load along.
    const get = async (definition: unknown, args: unknown) =>
      nestable(definition, 'ctx.get').getFor({ loads, strict: true }, args as Args);
    const getMany = async (definition: unknown, list: readonly unknown[]) =>
      nestable(definition, 'ctx.getMany').getMany(list as Args[], undefined, { loads, strict: true });
    const prime: Context['prime'] = (definition, args, value, options) =>
      primeFor(loads, definition, args as Args, value, options);
    const addTags: Context['addTags'] = (tags) => inheritedBy(loads).addTags(tagIds(loads[0], tags, 'ctx.addTags'));
    const setFreshness: Context['setFreshness'] = (freshness) => setFreshnessOf(loads, freshness);
    const setCost: Context['setCost'] = (cost) => setCostOf(loads, cost);
    const noStore: Context['noStore'] = (options = {}) => {
      checkOptionNames(options, ['share'], 'ctx.noStore');
      for (const load of loads) load.refuse({ reason: 'declined' }, options.share !== false);
    };
    const renew = (): void => loads[0].call.renew();
    this.get = get as Context['get'];
    this.getMany = getMany as Context['getMany'];
    this.prime = prime;
    this.addTags = addTags;
    this.setFreshness = setFreshness;
    this.setCost = setCost;
    this.noStore = noStore;
    this.renew = renew;
  }

  // These three are made on demand: each costs as much as the rest of a miss, or has an effect.
  get signal(): AbortSignal {
    return this.#load.call.signal;
  }

  get idempotencyKey(): string {
    return this.#load.owner.idempotencyKey;
  }

  get previous(): unknown {
    return this.#load.previous(true);
  }

  [INTERNAL](): Load {
    return this.#load;
  }
}

export function contextFor(loads: readonly Load[]): LoadContext {
  return new Context(loads);
}

export function batchContextFor(loads: readonly Load[]): BatchContext {
  return Object.assign(new Context(loads), { each: loads.map((load) => new Context([load])) });
}

export function loadOf(ctx: CommonContext<unknown>): Load {
  return (ctx as unknown as Context)[INTERNAL]();
}

function tagIds({ entries }: Load, tags: readonly string[], method: string): TagId[] {
  checkTags(tags, MAX_TAGS_PER_ENTRY, `${entries.name}: ${method}`);
  return tags.map((tag) => {
    const id = entries.engine.tagId(tag);
    entries.engine.tagNames.remember(id, tag);
    return id;
  });
}

function setFreshnessOf(loads: readonly Load[], freshness: FreshnessOverride): void {
  const where = `${loads[0].entries.name}: ctx.setFreshness`;
  checkOptionNames(freshness, FRESHNESS_OPTIONS, where);
  const given = FRESHNESS_OPTIONS.filter((option) => freshness[option] !== undefined);
  const parsed = Object.fromEntries(
    given.map((option) => [option, parseDuration(freshness[option], `${where}: ${option}`)]),
  );
  for (const load of loads) load.setFreshness(parsed);
}

function setCostOf(loads: readonly Load[], cost: number): void {
  if (!Number.isFinite(cost) || cost < 0)
    throw invalidOption(`${loads[0].entries.name}: the cost`, 'a number from 0 up');
  for (const load of loads) load.setCost(cost);
}

function primeFor(
  [load]: readonly Load[],
  definition: unknown,
  args: Args,
  value: unknown,
  options: { tags?: readonly string[] } = {},
): void {
  const { entries } = nestable(definition, 'ctx.prime');
  const parts = entries.contract.schema.identify(args);
  checkOptionNames(options, ['tags'], 'ctx.prime');
  const problem = entries.authority.exists
    ? 'its revisions were not asked for before this load began; read it with ctx.getMany'
    : strangerIn(load, entries, parts);
  if (problem !== undefined) {
    throw new SafehitError('SAFEHIT_NESTED_SCOPE', `${load.entries.name} cannot prime ${entries.name}: ${problem}.`);
  }
  untracked(() => prime(load, entries, parts, value, tagIds(load, options.tags ?? [], 'ctx.prime')));
}
