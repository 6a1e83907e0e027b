/** Scores are base-2 logarithms in fixed point, so that a product is an integer sum. */
export const OCTAVE = 256;

const MANTISSA_LOGS = Uint16Array.from({ length: 256 }, (_, index) => OCTAVE * Math.log2(1 + index / 256));
const float = new Float32Array(1);
const floatBits = new Int32Array(float.buffer);

/** `OCTAVE * log2(value)`, to within half a percent of the value, at a fraction of the price of `Math.log2`. */
export function logOf(value: number): number {
  float[0] = value;
  const bits = floatBits[0];
  return ((bits >>> 23) - 127) * OCTAVE + MANTISSA_LOGS[(bits >>> 15) & 255];
}

const MANTISSAS = Float64Array.from({ length: OCTAVE }, (_, index) => 2 ** (index / OCTAVE));
const POWERS = Float64Array.from({ length: 128 }, (_, index) => 2 ** index);

/** The whole number whose logarithm is about `log`, for `log >= 0`. */
export function wholeFromLog(log: number): number {
  return Math.floor(POWERS[log >> 8] * MANTISSAS[log & 255]);
}
