// A small pipeline whose every authority a test can move. Its answer is its whole prompt.
import { vi } from 'vitest';
import { defineRag } from '../../src/adapters/ai/index.js';
import type { Cache } from '../../src/index.js';
import { openCache } from './provider.js';

export function makeWorld() {
  return {
    texts: new Map(Object.entries({ a: 'apples', b: 'bananas', c: 'cherries', secret: 'salaries' })),
    denied: new Set(['u1/secret', 'u2/secret']),
    revisions: {
      ...{ corpus: 1, permission: 1, policy: 1, model: 1, tools: 1, outputSchema: 1 },
      pipeline: { embedder: 1, retriever: 1, reranker: 1, packer: 1 },
    },
  };
}

export function makePipeline(overrides = {}, cache: Cache = openCache(), world = makeWorld()) {
  const steps = {
    revisions: vi.fn(async () => world.revisions),
    permit: vi.fn(async ({ principal, ids }) => ids.filter((id) => !world.denied.has(`${principal}/${id}`))),
    read: vi.fn(async ({ ids }) =>
      ids.filter((id) => world.texts.has(id)).map((id) => ({ id, text: world.texts.get(id) })),
    ),
    embed: vi.fn(({ query }) => new Float32Array([query.length])),
    retrieve: vi.fn(() => [...world.texts.keys()].sort().reverse()),
    rerank: vi.fn(({ chunks }) => chunks.map(({ id }) => id).slice(0, 2)),
    pack: vi.fn(({ chunks }) => chunks.map(({ text }) => text).join(' ')),
    answer: vi.fn(async ({ pack, chunks }) => ({ text: pack, citations: chunks.slice(0, 1).map(({ id }) => id) })),
  };
  const rag = defineRag(cache, { name: 'help', scope: 'principal', ttl: '1h', ...steps, ...overrides });
  const ask = async (more = {}) => {
    const result = await rag.ask({ tenant: 'acme', principal: 'u1', query: 'Fruit?', ...more });
    const computed = Object.keys(result.layers).filter((layer) => result.layers[layer] === 'computed');
    return { ...result, text: result.answer.text, computed: computed.join(' ') };
  };
  return { ...world, steps, rag, cache, ask };
}
