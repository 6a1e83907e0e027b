import { SafehitError } from './errors.js';
import { invalidOption } from './units.js';

/** Throws unless `options` is an object whose every key is `known`. A misspelt option gets a suggestion. */
export function checkOptionNames(options: unknown, known: readonly string[], where: string): void {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw invalidOption(`${where}: the options`, 'an object');
  }
  for (const name in options) {
    if (known.includes(name)) continue;
    const stem = name.toLowerCase().slice(0, 4);
    const near = known.filter((candidate) => candidate.toLowerCase().startsWith(stem));
    const hint = near.length > 0 ? `Did you mean ${near.join(' or ')}?` : `The options are: ${known.join(', ')}.`;
    throw new SafehitError('SAFEHIT_INVALID_OPTION', `${where}: unknown option ${name}. ${hint}`);
  }
}

export function checkCount(value: unknown, option: string, least = 1): number {
  if (Number.isSafeInteger(value) && (value as number) >= least) return value as number;
  throw invalidOption(option, `a whole number from ${least} up`);
}

export function checkFraction(value: unknown, option: string): number {
  if (typeof value === 'number' && value >= 0 && value <= 1) return value;
  throw invalidOption(option, 'a number from 0 to 1');
}

export function checkChoice<T extends string>(value: unknown, choices: readonly T[], option: string): T {
  if (choices.includes(value as T)) return value as T;
  throw invalidOption(option, `one of ${choices.map((choice) => `'${choice}'`).join(', ')}`);
}

/** Lets `undefined` pass. */
export function checkType<T>(value: T, type: 'function' | 'boolean' | 'string', option: string): T {
  if (value === undefined || typeof value === type) return value;
  throw invalidOption(option, `a ${type}`);
}
