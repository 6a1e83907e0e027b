import type { Neighbour } from '../search/partition.js';
import { cosines } from '../search/vector.js';
import { solveNonNegative } from './solve.js';

const RIDGE = 0.5;
const SWEEPS = 12;

/**
 * How much of the question each neighbour explains, by writing the question as a non-negative mix of them. Unlike a
 * plain vote, ten neighbours that share the same few words with it count about as much as one.
 */
export function weighNeighbours(neighbours: readonly Neighbour[]): Float64Array {
  const vectors = neighbours.map(({ member }) => member.vector);
  const below = vectors.map((vector, row) => cosines(vector, vectors, row));
  // Some embedders put all texts close together. What every pair has in common says nothing.
  let common = neighbours.length > 1 ? 0.99 : 0;
  for (const row of below) for (const similarity of row) common = Math.min(common, similarity);
  const kernel = (similarity: number): number => {
    const rest = Math.max(0, similarity - common) / (1 - common);
    return (rest + rest * rest) / 2;
  };
  const gram = vectors.map(() => vectors.map(() => 1 + RIDGE));
  for (let row = 0; row < vectors.length; row++) {
    for (let column = 0; column < row; column++) {
      gram[row][column] = kernel(below[row][column]);
      gram[column][row] = gram[row][column];
    }
  }
  const weights = new Float64Array(vectors.length);
  const target = neighbours.map(({ similarity }) => kernel(similarity));
  solveNonNegative(gram, target, weights, SWEEPS);
  return weights;
}
