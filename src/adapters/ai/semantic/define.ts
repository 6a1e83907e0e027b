import {
  type AllFields,
  type AnyDefinitionOptions,
  type Args,
  type ArgsOf,
  cacheHandle,
  DefinitionHandle,
  type DefinitionHooks,
  INTERNAL,
  invalidOption,
  type ResourceOf,
  type Served,
} from '../../../core/port.js';
import type {
  Cache,
  Definition,
  DefinitionOptions,
  DefinitionStats,
  Detailed,
  GetOptions,
  Scope,
  ValueMode,
} from '../../../index.js';
import type { SemanticDecision, SemanticStats } from './decision.js';
import { MOST_CHARACTERS } from './language/reading.js';
import { parseSemanticOptions, type SemanticOptions, type SemanticSettings } from './options.js';
import { Reuse } from './reuse.js';

/** A definition that may answer one question with another's value. */
export interface SemanticDefinition<A, V, C = unknown, Resource = A>
  extends Pick<Definition<A, V, C, Resource>, 'name' | 'get' | 'invalidate' | 'invalidateAll' | 'tagsFor'> {
  /** The value and the decision. On a semantic hit, the evidence is that of the neighbour's entry. */
  getDetailed(
    ...call: Parameters<Definition<A, V, C>['getDetailed']>
  ): Promise<Detailed<V> & { readonly semantic: SemanticDecision }>;
  /** The same entries, matched exactly: for warming, and for questions that must have their own answer. */
  readonly exact: Definition<A, V, C, Resource>;
  /** The engine's `hits` include the semantic ones. */
  stats(): DefinitionStats & { readonly semantic: SemanticStats };
  /** Turns semantic reuse on again after a fallback. */
  resume(): void;
  /** Resolves once no stored question waits for its vector and no sampled hit for its verdict. */
  settled(): Promise<void>;
}

/** What the index holds for one entry, so that `maxBytes` covers it. */
function indexBytes(text: unknown, { calibration }: SemanticSettings): number {
  if (typeof text !== 'string' || text.length > MOST_CHARACTERS) return 0;
  const width = calibration.embedder.probes[0]?.length;
  return 900 + (width === undefined ? 22 * text.length : 5 * width + 2 * text.length);
}

/** Invalidating one question must also stop its neighbours from answering it, so no resource is that narrow. */
function resourceOf({ key, resource }: AnyDefinitionOptions, field: string, where: string): readonly string[] {
  if (resource === undefined) return key.filter((name) => name !== field);
  if (!Array.isArray(resource) || !resource.includes(field)) return resource;
  throw invalidOption(`${where}: resource`, `free of ${field}, since other questions' answers can stand in for it`);
}

/**
 * Like `cache.define`, with one key field that is matched by meaning. Scope, the other fields, revisions, freshness,
 * invalidation and `authorize` are checked exactly, as ever. Then a calibrated gate decides, and doubt is a miss.
 *
 * @example
 * const answers = defineSemantic(cache, {
 *   name: 'support', scope: 'tenant', key: ['question'], ttl: '1h',
 *   load: (args: { tenant: string; question: string }) => askModel(args),
 *   semantic: {
 *     field: 'question',
 *     calibration: JSON.parse(await readFile('gate.json', 'utf8')),
 *     answerKey: (answer) => answer.article,
 *     judge: ({ served, fresh }) => served.article === fresh.article,
 *   },
 * });
 */
export function defineSemantic<
  A,
  V,
  S extends Scope,
  K extends string,
  F extends K,
  R extends string = Exclude<AllFields<K>, F>,
  C = unknown,
  M extends ValueMode = 'frozen',
>(
  cache: Cache,
  options: DefinitionOptions<A, V, C, S, K, R> & { semantic: SemanticOptions<NoInfer<A>, NoInfer<V>, F>; values?: M },
): SemanticDefinition<ArgsOf<A, S, K>, Served<V, M>, C, ResourceOf<ArgsOf<A, S, K>, R>>;
export function defineSemantic(cache: Cache, options: object): unknown {
  const { semantic, ...rest } = { ...options } as AnyDefinitionOptions & { semantic: SemanticOptions };
  const where = `defineSemantic('${rest.name}')`;
  if (!cacheHandle(cache).hasMemory)
    throw invalidOption(`${where}: the cache`, 'one with memory, where neighbours are sought');
  const settings = parseSemanticOptions(semantic, rest.key, where);
  const hooks: DefinitionHooks = {
    // After a fallback nobody would look at the vector, so none is paid for.
    onStore: (args, entry) => (reuse.fallback ? reuse.questions.drop(args) : reuse.questions.store(args, entry)),
    onDrop: (args) => reuse.questions.drop(args),
    extraBytes: (args) => indexBytes(args[settings.field], settings),
  };
  const define = cache.define as unknown as (options: AnyDefinitionOptions) => Definition<Args, unknown>;
  const exact = define({ ...rest, resource: resourceOf(rest, settings.field, where), [INTERNAL]: hooks });
  const handle = new DefinitionHandle(exact, where);
  const reuse: Reuse = new Reuse(exact, handle, settings);

  const definition: SemanticDefinition<Args, unknown> = {
    name: exact.name,
    exact,
    async get(args: Args, read?: GetOptions) {
      const isOwn = reuse.hasOwnAnswer(handle.contract.schema.read(args));
      return isOwn ? await exact.get(args, read) : (await reuse.read(args, read)).value;
    },
    getDetailed: (args, read) => reuse.read(args, read),
    invalidate: (resource, how) => exact.invalidate(resource, how),
    invalidateAll: (target, how) => exact.invalidateAll(target, how),
    tagsFor: (resource) => exact.tagsFor(resource),
    stats: () => ({ ...exact.stats(), semantic: reuse.stats() }),
    resume: () => reuse.resume(),
    settled: () => reuse.settled(),
  };
  return definition;
}
