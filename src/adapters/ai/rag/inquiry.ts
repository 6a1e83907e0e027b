import { Unencodable } from '../../../core/port.js';
import { SafehitError } from '../../../index.js';
import { digestOf } from '../digest.js';
import type { Who } from '../scope.js';
import type { Pipeline, RagChunk, RagLayer, RagResult, RagRevisions } from './options.js';

/** Each is a tag of the entries built on it. */
export const MAX_CANDIDATES = 1000;

const AUTHORITIES = ['corpus', 'permission', 'policy', 'model', 'tools', 'outputSchema'] as const;
const STEPS = ['embedder', 'retriever', 'reranker', 'packer'] as const;

/** A chunk with the hash of its content. */
export interface Passage {
  readonly chunk: RagChunk;
  readonly hash: string;
}

/** The revisions could not be had, so nothing stored can be judged. */
export class Unverifiable extends Error {}

/** One question on its way through the layers: the context of their reads, and its line to the authorities. */
export class Inquiry {
  readonly layers: Record<RagLayer, 'computed' | 'reused' | 'skipped'> = {
    embedding: 'skipped',
    retrieval: 'skipped',
    rerank: 'skipped',
    pack: 'skipped',
    answer: 'reused',
  };
  rejection: RagResult<unknown>['rejection'] = undefined;
  /** What the rerank and pack layers are about to be asked for, by the digest in their key. */
  readonly passages = new Map<string, readonly Passage[]>();
  readonly tenancy: Who;
  private known: Promise<RagRevisions> | undefined = undefined;

  constructor(
    private readonly pipeline: Pipeline,
    readonly who: Who,
    readonly query: string,
    readonly params: unknown,
  ) {
    this.tenancy = who.tenant === undefined ? {} : { tenant: who.tenant };
  }

  /** The five layers share one answer of the authorities, until `forget`. */
  revisions(): Promise<RagRevisions> {
    this.known ??= this.askRevisions();
    return this.known;
  }

  /** Time has passed. */
  forget(): void {
    this.known = undefined;
  }

  /** Those of `ids` that the caller may read, in their order. */
  async permitted(ids: readonly string[]): Promise<readonly string[]> {
    const { permit } = this.pipeline;
    if (permit === undefined || ids.length === 0) return ids;
    const allowed = new Set(this.checkIds(await permit({ ...this.who, ids: [...ids] }), 'permit'));
    return ids.filter((id) => allowed.has(id));
  }

  /** The chunks that still exist, in the order of `ids`. With `keep`, as copies that nobody else can change. */
  async read(ids: readonly string[], keep: boolean): Promise<Passage[]> {
    if (ids.length === 0) return [];
    const chunks = await this.pipeline.read({ ...this.tenancy, ids: [...ids] });
    if (!Array.isArray(chunks) || !chunks.every((chunk) => typeof chunk?.id === 'string')) {
      throw this.refuse('read', 'an array of chunks, each with a string id; leave out those that are gone');
    }
    const byId = new Map(chunks.map((chunk: RagChunk) => [chunk.id, chunk]));
    try {
      return ids.flatMap((id) => {
        const chunk = byId.get(id);
        return chunk === undefined ? [] : { hash: digestOf(chunk), chunk: keep ? structuredClone(chunk) : chunk };
      });
    } catch (error) {
      throw error instanceof Unencodable ? this.refuse('read', `plain data, and a chunk ${error.message}`) : error;
    }
  }

  /** Without repeats. */
  checkIds(ids: unknown, step: string): string[] {
    if (Array.isArray(ids) && ids.length <= MAX_CANDIDATES && ids.every((id) => typeof id === 'string')) {
      return [...new Set(ids)];
    }
    throw this.refuse(step, `an array of up to ${MAX_CANDIDATES} chunk ids, as strings`);
  }

  refuse(step: string, expected: string): SafehitError {
    return new SafehitError('SAFEHIT_INVALID_RESULT', `${this.pipeline.name}: ${step} must return ${expected}.`);
  }

  private async askRevisions(): Promise<RagRevisions> {
    try {
      const answer = await this.pipeline.revisions(this.who);
      const missing =
        AUTHORITIES.find((name) => !isRevision(answer?.[name])) ??
        STEPS.filter((name) => !isRevision(answer.pipeline?.[name])).map((name) => `pipeline.${name}`)[0];
      if (missing !== undefined) throw this.refuse('revisions', `a string or a number for ${missing}`);
      return structuredClone(answer);
    } catch (cause) {
      throw new Unverifiable('The revisions are unknown.', { cause });
    }
  }
}

function isRevision(value: unknown): boolean {
  return (typeof value === 'string' && value !== '') || typeof value === 'bigint' || Number.isFinite(value);
}
