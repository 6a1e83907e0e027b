/** The built-in types that a value may hold. */
export type Kind = 'record' | 'array' | 'date' | 'map' | 'set' | 'bytes';

/** What `bytes` covers: each type, and how to lay it over a buffer. */
export const BYTE_TYPES: ReadonlyMap<string, (buffer: ArrayBuffer) => Bytes> = new Map([
  ['ArrayBuffer', (buffer: ArrayBuffer): Bytes => buffer],
  ['Buffer', (buffer: ArrayBuffer): Bytes => Buffer.from(buffer)],
  ...[
    DataView,
    Int8Array,
    Uint8Array,
    Uint8ClampedArray,
    Int16Array,
    Uint16Array,
    Int32Array,
    Uint32Array,
    Float32Array,
    Float64Array,
    BigInt64Array,
    BigUint64Array,
  ].map((View: new (buffer: ArrayBuffer) => Bytes) => [View.name, (buffer: ArrayBuffer) => new View(buffer)] as const),
]);

export type Bytes = ArrayBuffer | ArrayBufferView;

const KINDS = new Map<string, Kind>([
  ['Object', 'record'],
  ['Array', 'array'],
  ['Date', 'date'],
  ['Map', 'map'],
  ['Set', 'set'],
  ...[...BYTE_TYPES.keys()].map((name) => [name, 'bytes'] as const),
]);

const kindsByPrototype = new WeakMap<object, Kind | 'other'>([[Buffer.prototype, 'bytes']]);

/** Goes by the native constructor's name, since under Jest or `node:vm` a value may come from another realm. */
function identify(prototype: object): Kind | 'other' {
  const type: unknown = prototype.constructor;
  if (typeof type !== 'function' || type.prototype !== prototype) return 'other';
  const isNative = Function.prototype.toString.call(type) === `function ${type.name}() { [native code] }`;
  return (isNative && KINDS.get(type.name)) || 'other';
}

/** The kind of the objects with exactly this prototype. A subclass is `other`. */
export function kindOf(prototype: object | null): Kind | 'other' {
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
