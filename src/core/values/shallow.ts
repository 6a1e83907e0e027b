import { BYTE_TYPES, type Bytes } from './kinds.js';

export type Members = Record<string, unknown>;

/** Unlike an assignment, this treats `__proto__` as any other key. */
export function defineMember(target: object, key: string, value: unknown): void {
  Object.defineProperty(target, key, { value, writable: true, enumerable: true, configurable: true });
}

/** Copies own enumerable properties, reading each getter once. */
export function copyRecord(source: object, prototype: object | null): Members {
  // Spreading is right for every key, but V8 then gives each copy that is frozen a hidden class of its own.
  if (Object.hasOwn(source, '__proto__')) return Object.setPrototypeOf({ ...source }, prototype);
  if (prototype === Object.prototype) return Object.assign({}, source as Members);
  // `Object.create(null)` would make a hash table, three times the size.
  return Object.assign(prototype === null ? Object.setPrototypeOf({}, null) : Object.create(prototype), source);
}

/** Whether an array has every index and no other enumerable property. */
export function isDense(array: readonly unknown[]): boolean {
  if (Object.values(array).length !== array.length) return false;
  // As many named properties as holes would pass the count.
  for (let index = 0; index < array.length; index++) if (array[index] === undefined && !(index in array)) return false;
  return true;
}

/** An array of holes, which takes no memory for them when they are many. */
export function holes(length: number): unknown[] {
  const array: unknown[] = [];
  if (length !== 0) {
    array[length - 1] = undefined;
    delete array[length - 1];
  }
  return array;
}

/** Copies an array that has holes or named properties, in time that does not depend on its length. */
export function copySparse(source: readonly unknown[]): Members {
  const copy = holes(source.length);
  for (const [key, member] of Object.entries(source)) defineMember(copy, key, member);
  return copy as object as Members;
}

export function viewBytes(source: Bytes): Uint8Array {
  return ArrayBuffer.isView(source)
    ? new Uint8Array(source.buffer, source.byteOffset, source.byteLength)
    : new Uint8Array(source);
}

export function byteType(source: Bytes): string {
  return Object.getPrototypeOf(source).constructor.name;
}

/** The result has a buffer to itself: one from Node's pool would expose its neighbours through `.buffer`. */
export function buildBytes(type: string, content: Uint8Array): Bytes {
  const build = BYTE_TYPES.get(type);
  if (build === undefined) throw new TypeError('Not a type of bytes.');
  return build(new Uint8Array(content).buffer);
}

export function copyBytes(source: Bytes): Bytes {
  if (!Buffer.isBuffer(source)) return buildBytes(byteType(source), viewBytes(source));
  // Also outside the pool, and V8 keeps a short one on the heap, which is several times quicker to allocate.
  const copy = Buffer.alloc(source.length);
  copy.set(source);
  return copy;
}
