// Freezing does not stop the methods of `Date`, `Map` and `Set`, so those that would change one are hidden.
import { isDeepStrictEqual } from 'node:util';
import { SafehitError } from '../model/errors.js';

/** Marks the prototype of read-only dates, also for a second copy of safehit in the process. */
export const READ_ONLY_DATE = Symbol.for('safehit.readOnlyDate');

/** What `lock` adds to an instance, and the `constructor` that fake timers add to a date. */
const expectedNames = new Set(['constructor']);

/** It adds accessors, because V8 keeps those in the hidden class, at no cost in memory per instance. */
function locker(type: string, mutators: readonly string[]): <T extends object>(target: T) => T {
  const refuse = (): never => {
    throw new SafehitError(
      'SAFEHIT_READ_ONLY_VALUE',
      `This ${type} is part of a cached value that callers share. ` +
        `Change a copy, new ${type}(original), or give the definition values: 'copy'.`,
    );
  };
  const shadow: PropertyDescriptor = { get: () => refuse };
  for (const name of mutators) expectedNames.add(name);
  return (target) => {
    for (const name of mutators) Object.defineProperty(target, name, shadow);
    return target;
  };
}

const DATE_PARTS = ['FullYear', 'Month', 'Date', 'Hours', 'Minutes', 'Seconds', 'Milliseconds'];
const DATE_SETTERS = ['setTime', 'setYear', ...DATE_PARTS.flatMap((part) => [`set${part}`, `setUTC${part}`])];
const MAP_WRITERS = ['set', 'delete', 'clear', 'getOrInsert', 'getOrInsertComputed'].filter(
  (name) => name in Map.prototype,
);

const lockDate = locker('Date', DATE_SETTERS);
export const lockMap = locker('Map', MAP_WRITERS);
export const lockSet = locker('Set', ['add', 'delete', 'clear']);

class ReadOnlyDate extends Date {}
// Date libraries clone by `constructor`, and must get a date that they can change.
Object.defineProperties(ReadOnlyDate.prototype, { constructor: { value: Date }, [READ_ONLY_DATE]: { value: true } });
Object.freeze(lockDate(ReadOnlyDate.prototype));

/**
 * Setters hidden once, on a prototype, cost a twentieth of 16 properties on each date. But a date must stay deeply
 * equal to the loader's, and Node 20 compares prototypes where Node 24 compares constructors.
 */
export const readOnlyDate: (time: number) => Date = isDeepStrictEqual(new ReadOnlyDate(0), new Date(0))
  ? (time) => new ReadOnlyDate(time)
  : (time) => lockDate(new Date(time));

/** Whether a `Date`, `Map` or `Set` has properties of its own, which a copy would lose. */
export function hasAddedProperties(source: object): boolean {
  if (Object.keys(source).length > 0 || Object.getOwnPropertySymbols(source).length > 0) return true;
  return Object.getOwnPropertyNames(source).some((name) => !expectedNames.has(name));
}
