// The five definitions. Each reads the one beneath it through `ctx`, and so inherits its tags and its freshness.
import type { Cache, Definition, LoadContext, Revisions, Scope, ScopeId } from '../../../index.js';
import { digestOf } from '../digest.js';
import { declare, type RequestArgs } from '../scope.js';
import { EVIDENCE, restOn } from './evidence.js';
import type { Inquiry, Passage } from './inquiry.js';
import type { Pipeline, RagAnswer, RagChunk, RagLayer, RagRevisions } from './options.js';

/** Of the stored values and of the digests that name them. */
const FORMAT = 1;

type Context = LoadContext<Inquiry>;
type Layer<Value> = Definition<RequestArgs, Value, Inquiry>;

/** What each layer's value depends on, besides its key. A change elsewhere leaves the layer alone. */
const DEPENDS_ON: Record<RagLayer, (current: RagRevisions) => Revisions> = {
  embedding: ({ pipeline }) => pipeline.embedder,
  retrieval: ({ corpus, permission, pipeline }) => [corpus, permission, pipeline.embedder, pipeline.retriever],
  rerank: ({ pipeline }) => pipeline.reranker,
  pack: ({ pipeline }) => pipeline.packer,
  answer: (current) => current,
};

export function chunkTags(name: string, tenant: ScopeId | undefined, ids: readonly string[]): string[] {
  return ids.map((id) => `${name}:chunk:${digestOf([String(tenant), id])}`);
}

export class Layers {
  readonly embedding: Layer<unknown>;
  readonly retrieval: Layer<readonly string[]>;
  readonly rerank: Layer<readonly string[]>;
  readonly pack: Layer<unknown>;
  readonly answer: Layer<RagAnswer>;
  private readonly evidence: Layer<never>;

  constructor(
    private readonly cache: Cache,
    private readonly pipeline: Pipeline,
  ) {
    const { name, scope } = pipeline;
    // These layers are keyed by the content that they were given, so two principals meet only on what both may read.
    const byContent = scope === 'public' ? scope : 'tenant';
    this.answer = this.layer('answer', scope, (ctx) => this.loadAnswer(ctx));
    this.retrieval = this.layer('retrieval', scope, (ctx) => this.loadRetrieval(ctx));
    this.embedding = this.layer('embedding', byContent, async (ctx) =>
      pipeline.embed({ ...ctx.context.tenancy, query: ctx.context.query }, ctx),
    );
    this.rerank = this.layer('rerank', byContent, (ctx, request) => this.loadRerank(ctx, request));
    this.pack = this.layer('pack', byContent, async (ctx, request) =>
      pipeline.pack({ ...ctx.context.tenancy, chunks: this.chunksFor(ctx, request) }, ctx),
    );
    this.evidence = declare(cache, { name: `${name}:evidence`, version: FORMAT, scope, ttl: 0, ...EVIDENCE });
  }

  private layer<Value>(
    layer: RagLayer,
    scope: Scope,
    compute: (ctx: Context, request: string) => Promise<Value>,
  ): Layer<Value> {
    const { name, ttl, shared, loadTimeout = '10m' } = this.pipeline;
    return declare<Value, Inquiry>(this.cache, {
      name: `${name}:${layer}`,
      version: FORMAT,
      scope,
      ttl: typeof ttl === 'object' ? ttl[layer] : ttl,
      shared,
      loadTimeout,
      // An answer's load is open for as long as the model writes, and the model's client does its own backing off.
      maxLoads: 10_000,
      backoff: false,
      async load({ request }, ctx) {
        ctx.context.layers[layer] = 'computed';
        const value = await compute(ctx, request);
        ctx.context.forget();
        return value;
      },
      async revisions(_args, inquiry) {
        // The answer's guard comes first in every round, and the layers that it depends on reuse what it learns.
        if (layer === 'answer') inquiry.forget();
        return DEPENDS_ON[layer](await inquiry.revisions());
      },
    });
  }

  private async loadRetrieval(ctx: Context): Promise<readonly string[]> {
    const inquiry = ctx.context;
    const { who, tenancy, query, params } = inquiry;
    reach(inquiry, 'embedding');
    const embedding = await ctx.get(this.embedding, { ...tenancy, request: digestOf(query) });
    const found = await this.pipeline.retrieve({ ...who, query, params: structuredClone(params), embedding }, ctx);
    const ids = await inquiry.permitted(inquiry.checkIds(found, 'retrieve'));
    ctx.addTags(chunkTags(this.pipeline.name, who.tenant, ids));
    return ids;
  }

  private async loadRerank(ctx: Context, request: string): Promise<readonly string[]> {
    const inquiry = ctx.context;
    const chunks = this.chunksFor(ctx, request);
    const offered = new Set(chunks.map(({ id }) => id));
    const ranked = await this.pipeline.rerank({ ...inquiry.tenancy, query: inquiry.query, chunks }, ctx);
    const ids = inquiry.checkIds(ranked, 'rerank');
    if (!ids.every((id) => offered.has(id))) throw inquiry.refuse('rerank', 'only ids of the chunks that it was given');
    return ids;
  }

  private async loadAnswer(ctx: Context): Promise<RagAnswer> {
    const inquiry = ctx.context;
    const { who, query, params } = inquiry;
    reach(inquiry, 'retrieval');
    const retrieved = await ctx.get(this.retrieval, { ...who, request: digestOf([query, params]) });
    // A stored retrieval is only a list of ids. Whether each may be read, and what it says, is always asked now.
    const candidates = await inquiry.read(await inquiry.permitted(retrieved), true);
    const byId = new Map(candidates.map((passage) => [passage.chunk.id, passage]));
    const ranked = await ctx.get(this.rerank, offer(inquiry, 'rerank', candidates, query));
    const passages = ranked.map((id) => byId.get(id) as Passage);
    const pack = await ctx.get(this.pack, offer(inquiry, 'pack', passages));
    restOn(ctx, this.evidence, passages);

    const input = { ...who, query, params: structuredClone(params), pack, chunks: copies(passages) };
    const answer = await this.pipeline.answer(input, ctx);
    if (!Array.isArray(answer?.citations)) throw inquiry.refuse('answer', 'an object with an array named citations');
    if (!answer.citations.every((id) => ranked.includes(id))) ctx.noStore();
    return answer;
  }

  private chunksFor(ctx: Context, request: string): RagChunk[] {
    const passages = ctx.context.passages.get(request) as readonly Passage[];
    const ids = passages.map(({ chunk }) => chunk.id);
    ctx.addTags(chunkTags(this.pipeline.name, ctx.context.who.tenant, ids));
    return copies(passages);
  }
}

/** A layer counts as reused unless its load runs. */
function reach({ layers }: Inquiry, layer: RagLayer): void {
  if (layers[layer] === 'skipped') layers[layer] = 'reused';
}

/** The key of a layer that works on these passages, in this order. */
function offer(inquiry: Inquiry, layer: RagLayer, passages: readonly Passage[], query?: string): RequestArgs {
  const request = digestOf([query, passages.map(({ hash }) => hash)]);
  reach(inquiry, layer);
  inquiry.passages.set(request, passages);
  return { ...inquiry.tenancy, request };
}

/** A step may write on its chunks, and the next one must still get what was hashed. */
function copies(passages: readonly Passage[]): RagChunk[] {
  return structuredClone(passages.map(({ chunk }) => chunk));
}
