import { SafehitError } from '../model/errors.js';

/**
 * Freezing does not stop the methods of `Date`, `Map` and `Set`, so each instance gets own properties that hide them.
 * A subclass would be cheaper, but `deepStrictEqual` compares prototypes and date libraries clone by constructor.
 * They are accessors because V8 keeps those in the hidden class, at no cost in memory per instance.
 */
function locker(type: string, mutators: readonly string[]): (instance: object) => void {
  const refuse = (): never => {
    throw new SafehitError(
      'SAFEHIT_READ_ONLY_VALUE',
      `This ${type} is part of a cached value that callers share. ` +
        `Change a copy, new ${type}(original), or give the definition values: 'copy'.`,
    );
  };
  const shadow: PropertyDescriptor = { get: () => refuse };
  return (instance) => {
    for (const name of mutators) Object.defineProperty(instance, name, shadow);
  };
}

const DATE_PARTS = ['FullYear', 'Month', 'Date', 'Hours', 'Minutes', 'Seconds', 'Milliseconds'];
const DATE_SETTERS = ['setTime', 'setYear', ...DATE_PARTS.flatMap((part) => [`set${part}`, `setUTC${part}`])];
const MAP_WRITERS = ['set', 'delete', 'clear', 'getOrInsert', 'getOrInsertComputed'];

export const lockDate = locker('Date', DATE_SETTERS);
export const lockMap = locker(
  'Map',
  MAP_WRITERS.filter((name) => name in Map.prototype),
);
export const lockSet = locker('Set', ['add', 'delete', 'clear']);
