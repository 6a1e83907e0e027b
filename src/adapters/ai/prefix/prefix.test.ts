import { createHash } from 'node:crypto';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { POLICIES } from '../../../core/policy/policies.js';
import { PrefixIndex, prefixBlocks } from './index.js';

const execution = { modelRevision: 'm', tokenizerRevision: 't', chatTemplateRevision: 'c', cacheSalt: null };
const ids = (tokens, changes = {}, blockSize = 2) =>
  prefixBlocks(tokens, { ...execution, ...changes }, { blockSize }).map((block) => block.id);

describe('prefixBlocks', () => {
  it('hashes the documented bytes', () => {
    const sha = (...parts) => createHash('sha256').update(Buffer.concat(parts)).digest();
    const root = sha(Buffer.from('["safehit-prefix-1",2,"m","t","c",null,null,null,null,null,null]'));
    const first = sha(root, Buffer.from([1, 0, 0, 0, 0, 1, 0, 0]));
    expect(prefixBlocks(Uint32Array.of(1, 256, 3), execution, { blockSize: 2 })).toEqual([
      { id: first.toString('hex'), tokens: 2 },
      { id: sha(first, Buffer.from([3, 0, 0, 0])).toString('hex'), tokens: 1 },
    ]);
  });

  it('shares blocks up to the first different token and none after it', () => {
    const [a, b] = [ids([1, 2, 3, 4, 5, 6]), ids([1, 2, 9, 4, 5, 6])];
    expect(a.map((id, at) => id === b[at])).toEqual([true, false, false]);
  });

  it("tells one request's adapter named X from another's salt X", () => {
    expect(ids([1, 2], { adapterRevision: 'X' })).not.toEqual(ids([1, 2], { cacheSalt: 'X' }));
  });

  it('binds every field of the execution, and the block size', () => {
    const base = { multimodalProcessorRevision: 'p' };
    const fields = [...Object.keys(execution), ...Object.keys(base), 'adapterRevision', 'multimodalInputHash'];
    fields.push('positionEncodingRevision', 'quantizationRevision');
    const all = [ids([1], base), ids([1], base, 3), ...fields.map((field) => ids([1], { ...base, [field]: 'X' }))];
    expect(new Set(all.flat()).size).toBe(11);
  });

  it.each([
    [[1.5], {}, /token 0/],
    [[1, 2 ** 32], {}, /token 1/],
    [[-1], {}, /token 0/],
    ['text', {}, /Tokenize/],
    [[1], { cacheSalt: undefined }, /cacheSalt/],
    [[1], { modelRevision: '' }, /modelRevision/],
    [[1], { adapter: 'X' }, /adapterRevision/],
    [[1], { multimodalInputHash: 'h' }, /multimodalProcessorRevision/],
  ])('refuses %j with %j', (tokens, changes, message) => {
    expect(() => ids(tokens, changes)).toThrow(message);
  });
});

describe('PrefixIndex', () => {
  const prompts = fc.array(fc.array(fc.nat(1), { maxLength: 12 }), { maxLength: 60, size: 'max' });
  const blocksOf = (tokens) => prefixBlocks(tokens, execution, { blockSize: 2 });

  it('matches the longest prefix without changing anything', () => {
    const index = new PrefixIndex({ maxTokens: 100 });
    expect(index.record(blocksOf([1, 2, 3, 4, 5]))).toEqual({ blocks: 0, tokens: 0 });
    expect(index.match(blocksOf([1, 2, 3, 4, 5, 6]))).toEqual({ blocks: 2, tokens: 4 });
    expect(index.stats()).toEqual({ requests: 1, inputTokens: 5, hitTokens: 0, blocks: 3, tokens: 5 });
    index.clear();
    expect(index.record(blocksOf([1, 2])).tokens).toBe(0);
    expect(index.stats().tokens).toBe(2);
  });

  it('with lru, equals touching a whole request and then evicting', () => {
    const agrees = fc.property(prompts, fc.integer({ min: 2, max: 30 }), (requests, maxTokens) => {
      const index = new PrefixIndex({ maxTokens, policy: 'lru' });
      let order = [];
      for (const blocks of requests.map(blocksOf)) {
        const firstMiss = blocks.findIndex(({ id }) => !order.some((held) => held.id === id));
        expect(index.record(blocks).blocks).toBe(firstMiss < 0 ? blocks.length : firstMiss);
        order = [...order.filter((held) => !blocks.some(({ id }) => id === held.id)), ...blocks];
        while (order.reduce((sum, block) => sum + block.tokens, 0) > maxTokens) order.shift();
      }
    });
    fc.assert(agrees, { seed: 1 });
  });

  it.each(Object.keys(POLICIES).filter((name) => name !== 'lru'))('with %s, holds only what it can match', (policy) => {
    const bounded = fc.property(prompts, fc.integer({ min: 1, max: 30 }), (requests, maxTokens) => {
      const index = new PrefixIndex({ maxTokens, policy });
      const all = requests.map(blocksOf);
      for (const blocks of all) {
        index.record(blocks);
        expect(index.stats().tokens).toBeLessThanOrEqual(maxTokens);
      }
      const reachable = new Set(all.flatMap((blocks) => blocks.slice(0, index.match(blocks).blocks).map((b) => b.id)));
      expect(index.stats().blocks).toBe(reachable.size);
    });
    fc.assert(bounded, { seed: 2 });
  });

  it('refuses what is not a list of blocks', () => {
    const index = new PrefixIndex({ maxTokens: 10 });
    expect(() => index.record([1, 2])).toThrow(/\{ id, tokens \}/);
    expect(() => new PrefixIndex({ maxTokens: 0 })).toThrow(/maxTokens/);
  });
});
