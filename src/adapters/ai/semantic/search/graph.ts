import type { Shortlist, Vector } from './vector.js';

interface Usearch {
  Index: new (
    options: object,
  ) => {
    add(key: bigint, vector: Float32Array, threads: number): void;
    remove(key: bigint): unknown;
    search(vector: Float32Array, count: number, threads: number): { keys: BigUint64Array };
  };
}

export type GraphFactory = (dimensions: number) => Shortlist;

/** HNSW graphs over dense vectors, from the optional peer `usearch`. `undefined` when it is not installed. */
export async function loadGraphs(): Promise<GraphFactory | undefined> {
  // In a variable, so that neither the compiler nor a bundler insists on the package.
  const name = 'usearch';
  const library: Usearch | undefined = await import(name).catch(() => undefined);
  if (library === undefined) return undefined;
  return (dimensions) => {
    const settings = { metric: 'cos', quantization: 'i8', connectivity: 16, expansion_add: 64, expansion_search: 96 };
    const graph = new library.Index({ dimensions, ...settings });
    return {
      add: (slot: number, { values }: Vector) => graph.add(BigInt(slot), values, 1),
      remove: (slot: number) => void graph.remove(BigInt(slot)),
      find: ({ values }: Vector, count: number) => Array.from(graph.search(values, count, 1).keys, Number),
    };
  };
}
