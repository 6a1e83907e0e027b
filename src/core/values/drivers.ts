// The classes that need no registration. The core imports no driver, so it knows each by the marks on an instance and
// takes the class from there. Another process can therefore decode one only after it has loaded one itself.
import { createHash } from 'node:crypto';
import { inspect } from 'node:util';
import { copyWhole, defineMember, type Members } from './objects.js';

type Class = abstract new (...args: never[]) => object;

export interface KnownClass {
  readonly name: string;
  readonly type: Class;
  readonly freeze?: boolean;
  encode(instance: object): unknown;
  decode(data: unknown): object;
  /** What a shared instance is given in place of the original's own properties. */
  properties?(instance: object): object;
  /** How many own properties `encode` accounts for. */
  readonly ownNames?: number;
}

/** A class whose whole state is a text that its constructor accepts. */
function textual(
  name: string,
  type: Class,
  sample: string,
  freeze: boolean,
  encode: (instance: object) => string = String,
): KnownClass {
  const decode = (text: unknown): object => Reflect.construct(type, [text]);
  return { name, type, freeze, encode, decode, ownNames: Object.getOwnPropertyNames(decode(sample)).length };
}

/** A class whose whole state is in its properties. `trim` removes those that belong to a connection. */
function structural(name: string, type: Class, trim?: (copy: Members, instance: Members) => void): KnownClass {
  const encode = (instance: object): object => {
    const copy = copyWhole(instance, Array.isArray(instance) ? Array.prototype : Object.prototype);
    trim?.(copy, instance as Members);
    return copy;
  };
  const decode = (data: unknown) => copyWhole(data as object, type.prototype);
  return { name, type, freeze: true, encode, decode, properties: trim && encode };
}

export const PLATFORM_CLASSES: readonly KnownClass[] = [
  textual('safehit:URL', URL, 'a:b', false),
  textual('safehit:URLSearchParams', URLSearchParams, '', false),
  {
    name: 'safehit:RegExp',
    type: RegExp,
    ownNames: 1,
    encode: ({ source, flags, lastIndex }: RegExp) => [source, flags, lastIndex],
    decode: ([source, flags, lastIndex]: [string, string, number]) =>
      Object.assign(new RegExp(source, flags), { lastIndex }),
  },
];

function trimPgResult(copy: Members): void {
  for (const key of ['_parsers', '_types', '_prebuiltEmptyResultObject', 'parseRow']) delete copy[key];
}

/** Version 4 has these behind setters, which freezing would not stop, so they become own properties as in version 3. */
function trimPostgresResult(copy: Members, { count, command, columns }: Members): void {
  const describe = (column: object) =>
    Object.fromEntries(Object.entries(column).filter(([, member]) => typeof member !== 'function'));
  const described = Array.isArray(columns) ? columns.map(describe) : columns;
  // `state` holds the secret that cancels the connection's queries.
  const members = { count, command, columns: described, state: null, statement: null };
  for (const [key, member] of Object.entries(members)) defineMember(copy, key, member, false);
}

const DECIMAL_SETTINGS = ['precision', 'rounding', 'modulo', 'toExpNeg', 'toExpPos', 'minE', 'maxE'];

/** Marks are looked for on the class's own prototype, since a subclass may hold more state. */
export function recognise(instance: object, type: Class): KnownClass | undefined {
  const prototype: Members = type.prototype;
  const declares = (...keys: string[]) => keys.every((key) => Object.hasOwn(prototype, key));
  const has = (...keys: string[]) => keys.every((key) => key in instance);
  // The source text tells Prisma's `Decimal` from decimal.js's, and one release's properties from another's.
  const name = (label: string, ...settings: unknown[]) => {
    const source = `${Function.prototype.toString.call(type)} ${settings}`;
    return `safehit:${label}:${createHash('sha256').update(source).digest('base64url').slice(0, 11)}`;
  };

  if (declares('toDecimalPlaces', 'toSignificantDigits', 'naturalLogarithm')) {
    const settings = DECIMAL_SETTINGS.map((setting) => Reflect.get(type, setting));
    // Unlike `toString`, `valueOf` keeps the sign of zero.
    return textual(name('Decimal', settings), type, '0', true, (decimal) => String(decimal.valueOf()));
  }
  if (declares('_bsontype', 'toHexString', 'getTimestamp'))
    return textual(name('ObjectId'), type, '0'.repeat(24), true);
  if (declares('_bsontype') || (has('_bsontype') && declares('toHexString', 'toBinary'))) {
    const known = structural(name('bson'), type);
    // Each prints its whole state, so this shows whether the properties hold all of it.
    return inspect(known.decode(known.encode(instance))) === inspect(instance) ? known : undefined;
  }
  if (declares('toPostgres', 'toISO')) return structural(name('interval'), type);
  if (declares('addCommandComplete', 'addFields')) return structural(name('pg.Result'), type, trimPgResult);
  if (Reflect.ownKeys(prototype).length === 1 && has('tableID', 'columnID', 'dataTypeID', 'dataTypeModifier')) {
    return structural(name('pg.Field'), type);
  }
  const isPostgresResult = Array.isArray(instance) && has('count', 'command', 'columns', 'state', 'statement');
  if (isPostgresResult && Object.hasOwn(type, Symbol.species)) {
    return structural(name('postgres.Result'), type, trimPostgresResult);
  }
  return undefined;
}
