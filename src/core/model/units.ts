import { SafehitError } from './errors.js';

/** Milliseconds, or a number with a unit: `'250ms'`, `'30s'`, `'10m'`, `'1.5h'`, `'7d'`. */
export type Duration = number | `${number}${'ms' | 's' | 'm' | 'h' | 'd'}`;

/** Bytes, or a number with a unit: `'512KB'`, `'256MB'`, `'1GB'`. Units are powers of 1,024. */
export type ByteSize = number | `${number}${'B' | 'KB' | 'MB' | 'GB'}`;

const MILLISECONDS: Record<string, number> = { ms: 1, s: 1e3, m: 6e4, h: 36e5, d: 864e5 };
const BYTES: Record<string, number> = { B: 1, KB: 2 ** 10, MB: 2 ** 20, GB: 2 ** 30 };

/** `option` is the name to blame, with its owner: `define('document'): ttl`. */
export function invalidOption(option: string, expected: string): SafehitError {
  return new SafehitError('SAFEHIT_INVALID_OPTION', `${option} must be ${expected}.`);
}

function parseAmount(value: unknown, units: Record<string, number>, option: string, expected: string): number {
  const match = typeof value === 'string' ? /^(\d+(?:\.\d+)?) ?([a-zA-Z]+)$/.exec(value) : null;
  const amount = match === null ? value : Number(match[1]) * units[match[2]];
  if (typeof amount !== 'number' || !Number.isFinite(amount) || amount < 0) throw invalidOption(option, expected);
  return amount;
}

export function parseDuration(value: unknown, option: string): number {
  return parseAmount(value, MILLISECONDS, option, "a duration such as '30s' or '10m', or milliseconds from 0 up");
}

export function parseBytes(value: unknown, option: string): number {
  return Math.floor(parseAmount(value, BYTES, option, "a size such as '256MB', or a number of bytes"));
}

/** In the largest unit that gives a whole number. */
export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(MILLISECONDS).findLast(([, size]) => ms > 0 && ms % size === 0) ?? ['ms', 1];
  return `${ms / size}${unit}`;
}
