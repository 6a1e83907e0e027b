// What V8 allocates on a 64-bit Node.js, in bytes. heap.test.ts holds these figures against real heap growth.
import { types } from 'node:util';

export const DATE_BYTES = 112;
const BOXED_NUMBER_BYTES = 16;
/** A view and its buffer, without the content. */
export const VIEW_BYTES = 184;
/** With more properties, an object becomes a hash table. */
const MOST_FAST_PROPERTIES = 128;
/** A key that no other object has brings a hidden class with it. */
const HIDDEN_CLASS_BYTES = 128;

const TWO_BYTE_CHARACTER = /[\u0100-\uffff]/;

const powerOfTwoFrom = (count: number): number => (count <= 4 ? 4 : 2 ** (32 - Math.clz32(count - 1)));

export function stringBytes(text: string): number {
  const { length } = text;
  // V8 answers the pattern at once for a one-byte string, but the call is not free, so short ones get a glance.
  const isWide = length > 40 ? TWO_BYTE_CHARACTER.test(text) : length > 0 && text.charCodeAt(length >> 1) > 0xff;
  return ((isWide ? 2 * length : length) + 23) & ~7;
}

export function numberBytes(number: number): number {
  return (number | 0) === number ? 0 : BOXED_NUMBER_BYTES;
}

export function bigintBytes(number: bigint): number {
  return BigInt.asIntN(64, number) === number ? 24 : 24 + (number.toString(16).length >> 1);
}

/** Names of properties are shared between objects and cost nothing. A key this long is taken for an id. */
export function keyBytes(key: string): number {
  return key.length < 24 ? 0 : HIDDEN_CLASS_BYTES + stringBytes(key);
}

/**
 * `keys` is the sum of `keyBytes`. A literal or `JSON.parse` sizes an object `exactly`; a copy has four slots, and
 * further ones in a list that grows by threes.
 */
export function recordBytes(count: number, keys: number, exactly: boolean): number {
  if (count > MOST_FAST_PROPERTIES) {
    const table = 112 + 24 * powerOfTwoFrom(count + (count >> 1));
    // Whatever their length, so many keys are ids. `JSON.parse` makes no hidden classes for them.
    return Math.max(table + 48 * count, exactly ? 0 : keys + 8 * count);
  }
  if (exactly && count > 0) return keys + 24 + 8 * count;
  return keys + (count <= 4 ? 56 : 72 + 24 * Math.ceil((count - 4) / 3));
}

export function arrayBytes(length: number): number {
  return length === 0 ? 32 : 48 + 8 * length;
}

export function mapBytes(size: number): number {
  return 72 + 28 * powerOfTwoFrom(size);
}

export function setBytes(size: number): number {
  return 72 + 20 * powerOfTwoFrom(size);
}

/** Returns the object's own bytes, and passes each member to `visit`. It runs no getter and no proxy's trap. */
function weighObject(object: object, visit: (member: unknown) => void): number {
  if (types.isProxy(object)) return recordBytes(0, 0, false);
  if (ArrayBuffer.isView(object) || types.isAnyArrayBuffer(object)) return VIEW_BYTES + object.byteLength;
  if (types.isDate(object)) return DATE_BYTES;
  if (types.isMap(object)) {
    for (const [key, member] of object) {
      visit(key);
      visit(member);
    }
    return mapBytes(object.size);
  }
  if (types.isSet(object)) {
    for (const member of object) visit(member);
    return setBytes(object.size);
  }
  const keys = Object.keys(object);
  const members = keys.map((key) => Object.getOwnPropertyDescriptor(object, key)?.value);
  const isArray = Array.isArray(object);
  // An array of numbers alone holds them unboxed.
  if (!isArray || members.some((member) => typeof member !== 'number')) members.forEach(visit);
  if (isArray) return arrayBytes(keys.length);
  const ids = keys.reduce((sum, key) => sum + keyBytes(key), 0);
  return recordBytes(keys.length, ids, keys.length <= MOST_FAST_PROPERTIES);
}

/** Estimates a value that is kept by reference, and so may hold anything, to any depth. */
export function weighInPlace(value: unknown): number {
  const objects = new Set<object>();
  let bytes = 0;
  const visit = (member: unknown): void => {
    if (typeof member === 'string') bytes += stringBytes(member);
    else if (typeof member === 'number') bytes += numberBytes(member);
    else if (typeof member === 'bigint') bytes += bigintBytes(member);
    else if (typeof member === 'object' && member !== null) objects.add(member);
  };
  visit(value);
  // The loop also reaches what `visit` adds meanwhile.
  for (const object of objects) {
    const own = weighObject(object, visit);
    bytes += own;
  }
  return bytes;
}
