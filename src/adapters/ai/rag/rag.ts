import { checkOptionNames, checkType, invalidOption, parseDuration, Unencodable } from '../../../core/port.js';
import { type Cache, type GetOptions, SafehitError, type Scope } from '../../../index.js';
import { digestOf } from '../digest.js';
import { checkWho, type Who } from '../scope.js';
import { Inquiry, Unverifiable } from './inquiry.js';
import { chunkTags, Layers } from './layers.js';
import {
  type Pipeline,
  RAG_LAYERS,
  type Rag,
  type RagAnswer,
  type RagChunk,
  type RagLayer,
  type RagOptions,
  type RagResult,
  type RagStats,
} from './options.js';

const REQUIRED = ['revisions', 'read', 'embed', 'retrieve', 'rerank', 'pack', 'answer'] as const;
const OPTIONS = ['name', 'scope', 'ttl', 'permit', 'loadTimeout', 'shared', ...REQUIRED];

/**
 * Puts five caches around a retrieval pipeline. An answer is served only while every revision is current and every
 * chunk in its prompt still hashes the same and may be read by the caller. Write the steps in the order of the example,
 * so that each takes its types from those before it.
 *
 * @example
 * const rag = defineRag(cache, {
 *   name: 'help', scope: 'principal', ttl: '1h',
 *   revisions, permit, read, embed, retrieve, rerank, pack, answer,
 * });
 * const { answer, layers } = await rag.ask({ tenant: 'acme', principal: 'u1', query: 'How do refunds work?' });
 */
export function defineRag<
  S extends Scope,
  Chunk extends RagChunk,
  Embedding,
  Pack,
  Answer extends RagAnswer,
  Params = undefined,
>(cache: Cache, options: RagOptions<S, Chunk, Embedding, Pack, Answer, Params>): Rag<S, Answer, Params> {
  if (typeof cache?.define !== 'function') throw invalidOption('defineRag: the first argument', 'a cache');
  const pipeline = checkPipeline(options as unknown as Pipeline);
  const { name } = pipeline;
  const layers = new Layers(cache, pipeline);
  const rejections: RagStats['rejections'] = { 'citation-changed': 0, 'access-revoked': 0, unverifiable: 0 };
  const perLayer = <T>(of: (layer: RagLayer) => T): Record<RagLayer, T> =>
    Object.fromEntries(RAG_LAYERS.map((layer) => [layer, of(layer)])) as Record<RagLayer, T>;

  async function ask(question: Question, options: GetOptions = {}): Promise<RagResult<RagAnswer>> {
    checkOptionNames(options, ['signal', 'timeout', 'bypass'], `${name}.ask`);
    const request = digestQuestion(name, question);
    const { query, params, ...who } = question;
    const inquiry = new Inquiry(pipeline, checkWho(layers.answer, who), query, params && structuredClone(params));
    const read = (bypass: boolean | undefined) =>
      layers.answer.getDetailed({ ...inquiry.who, request }, { ...options, bypass, context: inquiry });
    try {
      const { value: answer, ...decision } = await read(options.bypass).catch((error: unknown) => {
        if (!(error instanceof Unverifiable)) throw error;
        inquiry.rejection = { reason: 'unverifiable', cause: error.cause };
        return read(true);
      });
      const { rejection } = inquiry;
      return { answer, layers: { ...inquiry.layers }, decision, ...(rejection && { rejection }) };
    } finally {
      if (inquiry.rejection !== undefined) rejections[inquiry.rejection.reason]++;
    }
  }

  return {
    ask: ask as unknown as Rag<S, Answer, Params>['ask'],
    layers: perLayer((layer) => layers[layer]),
    async invalidate(target, options) {
      const { ids, ...who } = target ?? {};
      if (!Array.isArray(ids) || !ids.every((id) => typeof id === 'string')) {
        throw invalidOption(`${name}.invalidate: ids`, 'an array of strings');
      }
      return cache.invalidate({ tags: chunkTags(name, checkWho(layers.pack, who).tenant, ids) }, options);
    },
    stats: () => ({ layers: perLayer((layer) => layers[layer].stats()), rejections: { ...rejections } }),
  };
}

type Question = Who & { readonly query: string; readonly params?: unknown };

function digestQuestion(name: string, question: Question): string {
  const refuse = (problem: string): SafehitError => new SafehitError('SAFEHIT_INVALID_KEY', `${name}: ${problem}.`);
  if (typeof question?.query !== 'string') throw refuse('the field query must be a string');
  try {
    return digestOf([question.query, question.params]);
  } catch (error) {
    throw error instanceof Unencodable ? refuse(`the field params ${error.message}; pass plain data`) : error;
  }
}

function checkPipeline(options: Pipeline): Pipeline {
  checkOptionNames(options, OPTIONS, 'defineRag');
  const { name, scope, ttl, permit } = options;
  if (typeof name !== 'string' || name === '') throw invalidOption('defineRag: name', 'a non-empty string');
  const at = (option: string): string => `defineRag('${name}'): ${option}`;
  for (const option of REQUIRED) {
    if (typeof options[option] !== 'function') throw invalidOption(at(option), 'a function');
  }
  if (checkType(permit, 'function', at('permit')) === undefined && scope === 'principal') {
    throw invalidOption(at('permit'), "a function with scope: 'principal', to say which chunks a caller may read");
  }
  if (typeof ttl === 'object') {
    checkOptionNames(ttl, RAG_LAYERS, at('ttl'));
    for (const layer of RAG_LAYERS) parseDuration(ttl[layer], at(`ttl.${layer}`));
  }
  return { ...options };
}
