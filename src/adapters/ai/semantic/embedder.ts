import { invalidOption, type MaybePromise } from '../../../core/port.js';
import { SafehitError } from '../../../index.js';
import { embedLexically, LEXICAL_ID } from './lexical.js';
import { cosines, normalise, type Vector } from './search/vector.js';

/** Takes several texts and returns one vector for each, in order. */
export type EmbedFunction = (
  texts: string[],
  options: { signal: AbortSignal },
) => MaybePromise<readonly ArrayLike<number>[]>;

/** What safehit uses of an AI SDK embedding model, such as `openai.embedding('text-embedding-3-small')`. */
export interface EmbeddingModel {
  readonly provider: string;
  readonly modelId: string;
  readonly maxEmbeddingsPerCall?: MaybePromise<number | undefined>;
  doEmbed(options: { values: string[]; abortSignal: AbortSignal }): PromiseLike<{ embeddings: number[][] }>;
}

/** `'lexical'` is built in and works offline. It compares spelling, so it knows no synonyms. */
export type Embedder = 'lexical' | EmbedFunction | EmbeddingModel;

/** What a calibration remembers of its embedder. */
export interface Fingerprint {
  /** `null` for a function, which has no name to go by. */
  readonly id: string | null;
  /** Its vectors for `PROBES`. They show a change of model that the name and the width do not. None if built in. */
  readonly probes: readonly (readonly number[])[];
}

/** Part of the calibration format. */
export const PROBES: readonly string[] = ['How do I reset my password?', 'The river froze for three weeks in 1947.'];
/** Hosted models do not repeat themselves to the last digit. */
const SAME_PROBE = 0.995;
export const EMBED_BATCH = 96;

export function embedderId(embedder: Embedder): string | null {
  if (embedder === 'lexical') return LEXICAL_ID;
  if (typeof embedder === 'function') return null;
  if (typeof embedder?.doEmbed === 'function') return `${embedder.provider}:${embedder.modelId}`;
  throw invalidOption('embedder', "'lexical', an AI SDK embedding model, or a function from texts to vectors");
}

/** Checks an embedder's answer and scales each vector to length 1. */
function toVectors(answer: readonly ArrayLike<number>[], count: number): Vector[] {
  const isList = (vector: ArrayLike<number>): boolean => Array.isArray(vector) || ArrayBuffer.isView(vector);
  if (!Array.isArray(answer) || answer.length !== count || !answer.every(isList)) {
    const problem = `The embedder gets an array of texts and must return an array of as many vectors, here ${count}.`;
    throw new SafehitError('SAFEHIT_INVALID_EMBEDDING', problem);
  }
  return answer.map((numbers) => {
    const values = Float32Array.from(numbers);
    if (normalise(values)) return { values };
    throw new SafehitError(
      'SAFEHIT_INVALID_EMBEDDING',
      'The embedder returned a vector that is empty, all zeros or not finite.',
    );
  });
}

/** Calls the embedder in batches that it can take. */
export async function embedAll(
  embedder: Embedder,
  texts: readonly string[],
  signal: AbortSignal = new AbortController().signal,
  onProgress?: (share: number) => void,
): Promise<Vector[]> {
  if (embedder === 'lexical') return texts.map(embedLexically);
  const isFunction = typeof embedder === 'function';
  const batch = isFunction ? EMBED_BATCH : Math.min(EMBED_BATCH, (await embedder.maxEmbeddingsPerCall) || EMBED_BATCH);
  const vectors: Vector[] = [];
  for (let start = 0; start < texts.length; start += batch) {
    onProgress?.(start / texts.length);
    const values = texts.slice(start, start + batch);
    const count = values.length;
    const answer = isFunction
      ? await embedder(values, { signal })
      : (await embedder.doEmbed({ values, abortSignal: signal })).embeddings;
    vectors.push(...toVectors(answer, count));
  }
  if (vectors.every(({ values }) => values.length === vectors[0].values.length)) return vectors;
  throw new SafehitError('SAFEHIT_INVALID_EMBEDDING', 'The embedder returned vectors of different widths.');
}

export function matchesProbes({ probes }: Fingerprint, vectors: readonly Vector[]): boolean {
  return probes.every((probe, at) => {
    const values = Float32Array.from(probe);
    return values.length === vectors[at].values.length && cosines({ values }, [vectors[at]])[0] >= SAME_PROBE;
  });
}

export function embedderMismatch(detail: string): Error {
  const fix = 'Use the embedder that it was made with, or calibrate again.';
  return new SafehitError(
    'SAFEHIT_EMBEDDER_MISMATCH',
    `The calibration belongs to another embedder: ${detail}. ${fix}`,
  );
}

/** Throws if the names alone show that the calibration is another embedder's. */
export function checkEmbedderName(embedder: Embedder, { id: expected, probes }: Fingerprint): void {
  const id = embedderId(embedder);
  const sameKind = (embedder === 'lexical') === (probes.length === 0);
  if (sameKind && (id === expected || (embedder !== 'lexical' && (id === null || expected === null)))) return;
  throw embedderMismatch(`it was made with ${expected ?? 'a function'}, and this is ${id ?? 'a function'}`);
}
