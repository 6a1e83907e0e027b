import { Decimal } from 'decimal.js';
import fc from 'fast-check';
import { Box, Money } from './classes.fixture.js';

const text = fc.oneof(
  fc.string({ unit: 'binary', maxLength: 6 }),
  fc.constantFrom('\ud800', 'a\udfffb', '__proto__', 'constructor', 'toJSON', 'array', 'ref', 'date', '0', '7'),
);
const decimal = fc.integer().map((cents) => new Decimal(cents).div(100));

const leaf = fc.oneof(
  text,
  fc.double(),
  fc.integer(),
  fc.bigInt(),
  fc.constantFrom(true, false, null, undefined, -0, Number.NaN),
  fc.date({ noInvalidDate: true }),
  decimal,
  decimal.map((amount) => new Money(amount, 'EUR')),
  fc.uint8Array().map((bytes) => Buffer.from(bytes.buffer)),
  fc.uint8Array().map((bytes) => bytes.buffer),
  fc.uint8Array().map((bytes) => new DataView(bytes.buffer)),
  fc.int16Array().map((numbers) => numbers.subarray(1)),
  fc.bigInt64Array(),
);

/** Anything that `keep` accepts, apart from cycles. */
export const anyValue = fc.letrec((tie) => ({
  value: fc.oneof({ maxDepth: 4 }, leaf, tie('container'), tie('container')),
  container: fc.oneof(
    fc.array(tie('value'), { maxLength: 4 }),
    fc.sparseArray(tie('value'), { maxLength: 9, maxNumElements: 3 }),
    tie('pairs').map((pairs) => Object.fromEntries(pairs)),
    tie('pairs').map((pairs) => Object.setPrototypeOf(Object.fromEntries(pairs), null)),
    fc.array(fc.tuple(tie('value'), tie('value')), { maxLength: 2 }).map((pairs) => new Map(pairs)),
    fc.array(tie('value'), { maxLength: 3 }).map((members) => new Set(members)),
    tie('value').map((content) => new Box(content)),
    tie('value').map((shared) => ({ first: shared, second: [shared], third: new Box(shared) })),
  ),
  pairs: fc.array(fc.tuple(text, tie('value')), { maxLength: 4 }),
})).value;

/** Tries every ordinary way of changing a value, at every depth. */
export function vandalize(value, seen = new Set()) {
  if (typeof value !== 'object' || value === null || seen.has(value)) return;
  seen.add(value);
  if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) {
    new Uint8Array(value.buffer ?? value).fill(0xa5);
    return;
  }
  const members = value instanceof Map || value instanceof Set ? [...value.entries()].flat() : Object.values(value);
  for (const member of members) vandalize(member, seen);
  const attempts = [
    ...Object.keys(value).map((key) => () => Object.assign(value, { [key]: 'changed' })),
    () => Object.assign(value, { added: true }),
    () => value.push(1),
    () => value.setTime(12345),
    () => value.set('added', 1),
    () => value.add('added'),
    () => value.clear(),
    () => Object.setPrototypeOf(value, { swapped: true }),
  ];
  for (const attempt of attempts) {
    try {
      attempt();
    } catch {}
  }
}
