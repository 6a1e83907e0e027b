import type { CommonContext, MaybePromise } from '../../../core/port.js';
import type {
  Decision,
  Definition,
  DefinitionStats,
  Duration,
  GetOptions,
  InvalidateOptions,
  Receipt,
  Scope,
  ScopeId,
} from '../../../index.js';
import type { ScopeArgs } from '../scope.js';

export const RAG_LAYERS = ['embedding', 'retrieval', 'rerank', 'pack', 'answer'] as const;
export type RagLayer = (typeof RAG_LAYERS)[number];

/** A passage of a document, as plain data. All of it is hashed, so give it what the prompt may show. */
export interface RagChunk {
  readonly id: string;
}

export interface RagAnswer {
  /** Ids of chunks. An answer that cites one which it was not given is returned and not stored. */
  readonly citations: readonly string[];
}

export type RagRevision = string | number | bigint;

/** What the authorities hold now. Give a constant for one that the application does not have. */
export interface RagRevisions {
  /** The generation of the index. It must move when a document is added, restored or edited. */
  corpus: RagRevision;
  /** Of what this caller may read. It must move when access is granted. */
  permission: RagRevision;
  policy: RagRevision;
  /** The answering model, with its adapter, parameters and serving configuration. */
  model: RagRevision;
  /** The contract of the tools that it may call. */
  tools: RagRevision;
  outputSchema: RagRevision;
  /** Each step's model, code and parameters. */
  pipeline: { embedder: RagRevision; retriever: RagRevision; reranker: RagRevision; packer: RagRevision };
}

/** The second argument of each step. `noStore` keeps its result, and all that is built on it, out of the cache. */
export type RagStepContext = Pick<CommonContext<unknown>, 'signal' | 'noStore' | 'addTags' | 'setCost'>;

/** What the steps that principals share may know of the caller. */
type Tenancy<S extends Scope> = ScopeArgs<S extends 'public' ? 'public' : 'tenant'>;
type Step<Input, Output> = (input: Input, ctx: RagStepContext) => MaybePromise<Output>;
type Permit<S extends Scope> = (input: ScopeArgs<S> & { ids: string[] }) => MaybePromise<readonly string[]>;

/** Each step gets all that its layer's identity covers, and nothing else may shape its result. */
export interface RagSteps<S extends Scope, Chunk, Embedding, Pack, Answer, Params> {
  /** The chunks as they are now, in any order, without those that are gone. Called on every hit. */
  read: (input: Tenancy<S> & { ids: string[] }) => MaybePromise<readonly Chunk[]>;
  embed: Step<Tenancy<S> & { query: string }, Embedding>;
  /** The candidates' ids, best first. */
  retrieve: Step<ScopeArgs<S> & { query: string; params: Params; embedding: Embedding }, readonly string[]>;
  /** The ids of the chunks to keep, best first. */
  rerank: Step<Tenancy<S> & { query: string; chunks: Chunk[] }, readonly string[]>;
  pack: Step<Tenancy<S> & { chunks: Chunk[] }, Pack>;
  answer: Step<ScopeArgs<S> & { query: string; params: Params; pack: Pack; chunks: Chunk[] }, Answer>;
}

export interface RagSettings<S extends Scope> {
  /** Each layer is a definition named `name:layer`. */
  name: string;
  /** Who may share a retrieval and an answer. The other layers are shared within a tenant, by content. */
  scope: S;
  /** One for all layers, or one each. An answer never outlives a layer that it was built from. */
  ttl: Duration | Record<RagLayer, Duration>;
  /** Asked on every question. If it throws or leaves one out, the answer is computed without the cache. */
  revisions: (scope: ScopeArgs<S>) => MaybePromise<RagRevisions>;
  /** The ids among these that the caller may read. Called on every hit. Required with `scope: 'principal'`. */
  permit?: Permit<S>;
  /** How long a layer may take, with those beneath it. Default `'10m'`. */
  loadTimeout?: Duration;
  /** `false` keeps every layer out of the store. */
  shared?: boolean;
}

export type RagOptions<S extends Scope, Chunk, Embedding, Pack, Answer, Params> = RagSettings<S> &
  RagSteps<S, Chunk, Embedding, Pack, Answer, Params> &
  (S extends 'principal' ? { permit: unknown } : unknown);

/** `params` is whatever else shapes retrieval and the answer, such as filters, a locale or earlier turns. */
export type RagQuestion<S extends Scope, Params> = ScopeArgs<S> & { query: string } & (undefined extends Params
    ? { params?: Params }
    : { params: Params });

/** Why a stored answer was turned down although its revisions were current, or the cache was not used. */
export type RagRejection = 'citation-changed' | 'access-revoked' | 'unverifiable';

export interface RagResult<Answer> {
  readonly answer: Answer;
  /** `reused`: stored, or shared with another caller. `skipped`: a layer above made it needless. */
  readonly layers: Readonly<Record<RagLayer, 'computed' | 'reused' | 'skipped'>>;
  /** The answer layer's. */
  readonly decision: Decision;
  /** With `unverifiable`, `cause` is what went wrong. */
  readonly rejection?: { readonly reason: RagRejection; readonly cause?: unknown };
}

export interface RagStats {
  /** A layer's `loadMsSaved` includes the layers beneath it, which its hits skip. */
  layers: Record<RagLayer, DefinitionStats>;
  rejections: Record<RagRejection, number>;
}

/** A retrieval pipeline behind five caches. */
export interface Rag<S extends Scope, Answer, Params> {
  ask(
    question: RagQuestion<S, Params>,
    options?: Pick<GetOptions, 'signal' | 'timeout' | 'bypass'>,
  ): Promise<RagResult<Answer>>;
  /** Invalidating a layer also drops what was built on it. */
  readonly layers: Readonly<
    Record<RagLayer, Pick<Definition<never, unknown>, 'name' | 'contract' | 'stats' | 'invalidateAll'>>
  >;
  /** Invalidates every retrieval, rerank, pack and answer that involved one of these chunks. */
  invalidate(
    target: (S extends 'public' ? unknown : { tenant: ScopeId }) & { ids: readonly string[] },
    options?: InvalidateOptions,
  ): Promise<Receipt>;
  stats(): RagStats;
}

/** The options as the implementation sees them. */
export type Pipeline = RagSettings<Scope> & RagSteps<Scope, RagChunk, unknown, unknown, RagAnswer, unknown>;
