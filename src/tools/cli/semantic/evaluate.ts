import { createHash } from 'node:crypto';
import { CONFIDENCE } from '../../../adapters/ai/semantic/calibration/certify.js';
import type { Calibration } from '../../../adapters/ai/semantic/calibration/format.js';
import {
  arePairs,
  type LabelledData,
  type LabelledQuestion,
} from '../../../adapters/ai/semantic/calibration/labelled.js';
import type { SemanticMissReason } from '../../../adapters/ai/semantic/decision.js';
import { defineSemantic } from '../../../adapters/ai/semantic/define.js';
import {
  checkEmbedderName,
  type Embedder,
  embedAll,
  embedderMismatch,
  matchesProbes,
  PROBES,
} from '../../../adapters/ai/semantic/embedder.js';
import { upperBound } from '../../../adapters/ai/semantic/gate/binomial.js';
import { MOST_CHARACTERS } from '../../../adapters/ai/semantic/language/reading.js';
import { type Cache, createCache } from '../../../cache.js';
import type { LoadContext } from '../../../core/options/context.js';

export interface Evaluation {
  /** Hits over queries. */
  readonly coverage: number;
  /** False hits over hits, or 0 with no hits. */
  readonly falseHitRate: number;
  readonly precision: number;
  readonly falseHitBound: number;
  readonly budget: number;
  readonly withinBudget: boolean;
  readonly queries: number;
  /** The share of queries for which no cached answer is right. */
  readonly unseen: number;
  /** With `exactHits`: the queries that the cached data holds word for word. */
  readonly hits: number;
  readonly exactHits: number;
  readonly falseHits: number;
  readonly missReasons: Readonly<Partial<Record<SemanticMissReason, number>>>;
}

export interface EvaluateOptions {
  readonly calibration: Calibration;
  readonly embedder: Embedder;
  readonly onProgress?: (stage: string, share: number) => void;
}

/** A question in the tenant whose cache it is put into or asked of. */
interface Item {
  readonly tenant: number;
  readonly text: string;
  readonly answer: string;
}

/** Embeds everything beforehand, in batches, so that a slow provider cannot pass for misses. */
async function embedAhead(
  items: readonly Item[],
  { calibration, embedder, onProgress }: EvaluateOptions,
): Promise<Embedder> {
  checkEmbedderName(embedder, calibration.embedder);
  if (embedder === 'lexical') return embedder;
  if (!matchesProbes(calibration.embedder, await embedAll(embedder, PROBES))) {
    throw embedderMismatch('the same texts give other vectors');
  }
  const distinct = new Set([...PROBES, ...items.map(({ text }) => text)]);
  const texts = [...distinct].filter((text) => text.length <= MOST_CHARACTERS);
  const embedded = await embedAll(embedder, texts, undefined, (share) => onProgress?.('Embedding', share));
  const vectors = new Map(texts.map((text, at) => [text, embedded[at].values]));
  return (asked) => asked.map((text) => vectors.get(text) as Float32Array);
}

function arrange(queries: LabelledData, cached: readonly LabelledQuestion[]): { stored: Item[]; asked: Item[] } {
  if (!arePairs(queries)) {
    const toItem = ({ text, category }: LabelledQuestion): Item => ({ tenant: 0, text, answer: String(category) });
    return { stored: cached.map(toItem), asked: queries.map(toItem) };
  }
  return {
    stored: queries.map(({ a }, tenant) => ({ tenant, text: a, answer: 'a' })),
    asked: queries.map(({ b, same }, tenant) => ({ tenant, text: b, answer: same ? 'a' : 'b' })),
  };
}

/** A text that no key can hold stands in by its hash, and is then too long to be matched by meaning. */
function toKey(text: string): string {
  if (text.length <= MOST_CHARACTERS) return text;
  return createHash('sha256')
    .update(text)
    .digest('hex')
    .padEnd(MOST_CHARACTERS + 1);
}

/**
 * Fills a real cache with `cached`, asks it each query, and stores nothing more. Pairs need no `cached`: each has a
 * tenant of its own. A query's label never reaches the cache.
 */
export async function evaluate(
  queries: LabelledData,
  cached: readonly LabelledQuestion[],
  options: EvaluateOptions,
): Promise<Evaluation> {
  const { calibration, onProgress } = options;
  const { stored, asked } = arrange(queries, cached);
  const embedder = await embedAhead([...stored, ...asked], options);
  const cache: Cache = createCache({ maxEntries: stored.length + 1 });
  const answers = defineSemantic(cache, {
    name: 'evaluation',
    scope: 'tenant',
    key: ['question'],
    ttl: '30d',
    load: (_args: { tenant: number; question: string }, ctx: LoadContext<string | undefined>) => {
      if (ctx.context === undefined) ctx.noStore();
      return ctx.context;
    },
    semantic: { field: 'question', calibration, embedder, sample: 0 },
  });

  try {
    for (const [at, { tenant, text, answer }] of stored.entries()) {
      onProgress?.('Filling the cache', at / stored.length);
      await answers.exact.get({ tenant, question: toKey(text) }, { context: answer });
    }
    await answers.settled();
    let hits = 0;
    let falseHits = 0;
    for (const [at, { tenant, text, answer }] of asked.entries()) {
      onProgress?.('Asking', at / asked.length);
      const served = await answers.get({ tenant, question: toKey(text) });
      if (served !== undefined) hits++;
      if (served !== undefined && served !== answer) falseHits++;
    }
    const { semantic } = answers.stats();
    const known = new Set(stored.map(({ answer }) => answer));
    const falseHitRate = falseHits / Math.max(hits, 1);
    return {
      coverage: hits / asked.length,
      falseHitRate,
      precision: 1 - falseHitRate,
      falseHitBound: upperBound(falseHits, hits, 1 - CONFIDENCE),
      budget: calibration.budget,
      withinBudget: falseHitRate <= calibration.budget,
      queries: asked.length,
      unseen: asked.filter(({ answer }) => !known.has(answer)).length / asked.length,
      hits,
      exactHits: hits - semantic.hits,
      falseHits,
      missReasons: semantic.missReasons,
    };
  } finally {
    await cache.close();
  }
}
