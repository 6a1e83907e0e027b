/**
 * Improves `x` in place towards the minimum of ½xᵀAx − bᵀx, one coordinate at a time (projected Gauss-Seidel).
 * Coordinates from `firstBounded` on are kept from going below zero.
 */
export function solveNonNegative(
  a: readonly ArrayLike<number>[],
  b: ArrayLike<number>,
  x: Float64Array,
  sweeps: number,
  firstBounded = 0,
): void {
  for (let sweep = 0; sweep < sweeps; sweep++) {
    for (let row = 0; row < x.length; row++) {
      const coefficients = a[row];
      let residual = b[row];
      for (let column = 0; column < x.length; column++) residual -= coefficients[column] * x[column];
      const next = x[row] + residual / coefficients[row];
      x[row] = row >= firstBounded && next < 0 ? 0 : next;
    }
  }
}
