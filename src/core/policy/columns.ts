type Column = Uint8Array | Uint16Array | Int32Array | Uint32Array | Float32Array | Float64Array;

/** A longer copy of a per-slot column, with room for `index`. Growth by a quarter keeps the slack small. */
export function grown<T extends Column>(column: T, index: number): T {
  const longer = new (column.constructor as new (length: number) => T)(index + (index >>> 2) + 64);
  longer.set(column);
  return longer;
}
