import type { Capacity } from '../../core/policy/policy.js';
import { Grid } from './grid.js';
import type { Trace } from './trace.js';

export interface StackDepths {
  readonly grid: Grid;
  /** By step: the requests that hit in an LRU cache of that capacity. It ends where every repeated request hits. */
  readonly hits: Float64Array;
}

function countBits(word: number): number {
  const pairs = word - ((word >>> 1) & 0x55555555);
  const nibbles = (pairs & 0x33333333) + ((pairs >>> 2) & 0x33333333);
  return Math.imul((nibbles + (nibbles >>> 4)) & 0x0f0f0f0f, 0x01010101) >>> 24;
}

/**
 * LRU's stack (Mattson et al., 1970), as one bit per request, set while that request is its key's latest. Requests
 * come in words of 32, which are the leaves of a binary tree of weights. A node is filled in when its last word is done.
 */
class Stack {
  /** By grid step: the requests that found their key at that depth. */
  readonly counts: Float64Array;
  private readonly bits: Int32Array;
  private readonly tree: Float64Array;
  /** By key, plus 1. */
  private readonly latest: Int32Array;
  private readonly leaves: number;
  /** By request, so that a word's weights lie together in memory. */
  private readonly weightAt: Float64Array | undefined;

  constructor(
    private readonly trace: Trace,
    private readonly weights: Float64Array | undefined,
    private readonly grid: Grid,
  ) {
    this.counts = new Float64Array(grid.amounts.length);
    this.bits = new Int32Array(Math.ceil(trace.keys.length / 32));
    this.leaves = 2 ** Math.ceil(Math.log2(this.bits.length));
    this.tree = new Float64Array(2 * this.leaves);
    this.weightAt = weights && new Float64Array(trace.keys.length);
    this.latest = new Int32Array(trace.hashes.length);
  }

  pushWord(word: number): void {
    const { bits, latest, weights, weightAt, counts, grid } = this;
    const { keys, sampleRate } = this.trace;
    const scale = 1 / sampleRate;
    const end = Math.min(keys.length, word * 32 + 32);
    /** Of this word so far. */
    let open = 0;
    for (let request = word * 32; request < end; request++) {
      const key = keys[request];
      const weight = weights === undefined ? 1 : weights[key];
      const previous = latest[key] - 1;
      latest[key] = request + 1;
      if (previous >= 0) {
        const home = previous >>> 5;
        let depth = this.weigh(home, bits[home] & (-1 << previous));
        bits[home] ^= 1 << previous;
        if (home < word) depth += open + this.takeOut(weight, home, word);
        else open -= weight;
        counts[grid.stepAbove(depth * scale)]++;
      }
      bits[word] |= 1 << request;
      open += weight;
      if (weightAt !== undefined) weightAt[request] = weight;
    }
    const { tree } = this;
    let node = this.leaves + word;
    tree[node] = open;
    for (; node % 2 === 1; node >>= 1) tree[node >> 1] = tree[node - 1] + tree[node];
  }

  private weigh(word: number, chosen: number): number {
    if (this.weightAt === undefined) return countBits(chosen);
    let sum = 0;
    for (let rest = chosen; rest !== 0; rest &= rest - 1) {
      sum += this.weightAt[word * 32 + 31 - Math.clz32(rest & -rest)];
    }
    return sum;
  }

  /** Takes `weight` out of the word `home`, and returns the weight of the words between that and `word`. */
  private takeOut(weight: number, home: number, word: number): number {
    const { tree, leaves } = this;
    let between = 0;
    let left = leaves + home;
    // Both climb until they are siblings. A sibling counts if it lies on the inner side, and no branch has to guess it.
    for (let right = leaves + word; (left ^ right) !== 1; left >>= 1, right >>= 1) {
      tree[left] -= weight;
      between += tree[left ^ 1] * (~left & 1) + tree[right ^ 1] * (right & 1);
    }
    tree[left] -= weight;
    return between;
  }
}

/** A request's depth is the weight of its key and of the others requested since. LRU hits if that fits. */
export function stackDepths(trace: Trace, unit: Capacity['unit']): StackDepths {
  const grid = new Grid(unit);
  const stack = new Stack(trace, unit === 'bytes' ? trace.weights : undefined, grid);
  for (let word = 0; word * 32 < trace.keys.length; word++) stack.pushWord(word);
  const deepest = stack.counts.findLastIndex((count) => count > 0);
  const hits = stack.counts.slice(0, Math.max(deepest, 1) + 1);
  for (let step = 1; step < hits.length; step++) hits[step] += hits[step - 1];
  return { grid, hits };
}
