// The built-in kinds of object that a value may hold: how to tell them apart, and how to copy one level of each.
import { READ_ONLY_DATE } from './read-only.js';

type Kind = 'record' | 'array' | 'date' | 'map' | 'set' | 'bytes' | 'other';
export type Key = string | symbol;
export type Members = Record<Key, unknown>;
export type Bytes = ArrayBuffer | ArrayBufferView;

const VIEWS: readonly (new (buffer: ArrayBuffer) => Bytes)[] = [
  ...[DataView, Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array],
  ...[Float32Array, Float64Array, BigInt64Array, BigUint64Array],
];

/** How to lay each type of bytes over a buffer. */
const BYTE_TYPES = new Map<string, (buffer: ArrayBuffer) => Bytes>([
  ['ArrayBuffer', (buffer) => buffer],
  ['Buffer', (buffer) => Buffer.from(buffer)],
  ...VIEWS.map((View) => [View.name, (buffer: ArrayBuffer) => new View(buffer)] as const),
]);

const KINDS: Record<string, Kind> = { Object: 'record', Array: 'array', Date: 'date', Map: 'map', Set: 'set' };
const kindsByPrototype = new WeakMap<object, Kind>([[Buffer.prototype, 'bytes']]);

/** Goes by the native constructor's name, since under Jest or `node:vm` a value may come from another realm. */
function identify(prototype: object): Kind {
  if (Object.hasOwn(prototype, READ_ONLY_DATE)) return 'date';
  const type: unknown = prototype.constructor;
  if (typeof type !== 'function' || type.prototype !== prototype) return 'other';
  if (Function.prototype.toString.call(type) !== `function ${type.name}() { [native code] }`) return 'other';
  return BYTE_TYPES.has(type.name) ? 'bytes' : (KINDS[type.name] ?? 'other');
}

/** The kind of the objects with exactly this prototype. A subclass is `other`. */
export function kindOf(prototype: object | null): Kind {
  if (prototype === Object.prototype || prototype === null) return 'record';
  if (prototype === Array.prototype) return 'array';
  if (prototype === Date.prototype) return 'date'; // Read each time: fake timers replace `Date`.
  let kind = kindsByPrototype.get(prototype);
  if (kind === undefined) {
    kind = identify(prototype);
    kindsByPrototype.set(prototype, kind);
  }
  return kind;
}

/** Unlike an assignment, this calls no setter, and so treats `__proto__` as any other key. */
export function defineMember(target: object, key: Key, value: unknown, enumerable = true): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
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

/** Whether an array has every index and no other property. */
export function isList(array: readonly unknown[]): boolean {
  const { length } = array;
  if (length > 0 && typeof array[0] !== 'object') {
    // Hidden keys can only be listed along with every index, which would make a vector five times as slow to keep.
    if (Object.values(array).length !== length || 'toJSON' in array) return false;
    for (let index = 0; index < length; index++) if (array[index] === undefined && !(index in array)) return false;
    return true;
  }
  // The indices come first, and then `length`.
  const names = Object.getOwnPropertyNames(array);
  return names.length === length + 1 && names[length] === 'length' && Object.getOwnPropertySymbols(array).length === 0;
}

/** Copies the enumerable properties of a record, an instance or an array, reading each getter once. */
export function copyEnumerable(source: object, prototype: object | null): Members {
  const isArray = Array.isArray(source);
  const hasProtoKey = Object.hasOwn(source, '__proto__') && isEnumerable(source, '__proto__');
  // Not a spread, since V8 then gives each copy that is frozen a hidden class of its own.
  if (!isArray && !hasProtoKey && prototype !== null) {
    return Object.assign(prototype === Object.prototype ? {} : Object.create(prototype), source);
  }
  // Without a prototype there is no `__proto__` setter. `Object.create(null)` would make a hash table, thrice the size.
  const copy = Object.setPrototypeOf(isArray ? holes(source.length) : {}, null);
  return Object.setPrototypeOf(Object.assign(copy, source), prototype);
}

function isEnumerable(source: object, key: Key): boolean {
  return Object.prototype.propertyIsEnumerable.call(source, key);
}

/** The keys that `Object.keys`, which found `listed` of them, leaves out: non-enumerable ones and symbols. */
export function hiddenKeys(source: object, listed = Object.keys(source).length): Key[] {
  const symbols = Object.getOwnPropertySymbols(source);
  const names = Object.getOwnPropertyNames(source);
  if (names.length === listed) return symbols;
  const isHidden = (name: string) => !isEnumerable(source, name) && !(name === 'length' && Array.isArray(source));
  return [...names.filter(isHidden), ...symbols];
}

export function copyHidden(source: object, copy: Members, keys: readonly Key[]): Members {
  for (const key of keys) if (!Object.hasOwn(copy, key)) defineMember(copy, key, (source as Members)[key], false);
  return copy;
}

export function copyWhole(source: object, prototype: object | null): Members {
  return copyHidden(source, copyEnumerable(source, prototype), hiddenKeys(source));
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
