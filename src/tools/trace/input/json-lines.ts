import { badLine } from '../errors.js';
import { type Amount, Amounts } from './amounts.js';
import { chooseColumns } from './columns.js';
import { textLines } from './lines.js';
import { quoted, type ReadContext, type Reader } from './reader.js';

export type JsonObject = Readonly<Record<string, unknown>>;

const DEEPEST_FIELD = 4;
const DEEPEST_KEY = 32;

const isObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

export function parseObject(text: string, line: number): JsonObject {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch {
    // The parser's own message would quote the line, and with it a key.
  }
  if (isObject(value)) return value;
  const fix = text.startsWith('[') ? "For a JSON array, pipe it through jq -c '.[]'." : 'Mend or delete the line.';
  throw badLine(line, `it is not one whole JSON object, as JSON Lines needs. ${fix}`);
}

/** Puts quotes around the whole numbers that a double might round, such as 64-bit ids. */
function quoteLongNumbers(text: string): string {
  return text.replace(/"(?:[^"\\]|\\.)*"|[-+.\deE]+/g, (token) => (/^-?\d{16,}$/.test(token) ? `"${token}"` : token));
}

/** Every member's path, also inside nested objects. */
function pathsIn(object: JsonObject, prefix: readonly string[] = []): string[][] {
  return Object.entries(object).flatMap(([name, value]) => {
    const path = [...prefix, name];
    return isObject(value) && path.length < DEEPEST_FIELD ? [path, ...pathsIn(value, path)] : [path];
  });
}

function valueAt(object: JsonObject, path: readonly string[]): unknown {
  let value: unknown = object;
  for (const name of path) value = isObject(value) ? value[name] : undefined;
  return value;
}

/** A structured key as text, whatever the order of its members. */
function canonical(value: unknown, line: number, depth = 0): string {
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (depth === DEEPEST_KEY) throw badLine(line, `the key is nested more than ${DEEPEST_KEY} deep.`);
  const members = Object.entries(value).map(
    ([name, member]) => `${JSON.stringify(name)}:${canonical(member, line, depth + 1)}`,
  );
  return `{${members.sort().join()}}`;
}

/** One object a line. The first one says which members there are; a nested one is named as in `request.url`. */
export function jsonLines(context: ReadContext): Reader {
  const { builder } = context;
  let paths: string[][] = [];
  let amounts: Amounts | undefined;

  const start = (first: JsonObject): Amounts => {
    paths = pathsIn(first);
    const names = paths.map((path) => path.join('.'));
    const found = chooseColumns(names, context.options);
    return new Amounts(names, found, found.time < 0 ? '' : valueAt(first, paths[found.time]), context);
  };

  return textLines((text, line) => {
    const record = parseObject(text, line);
    amounts ??= start(record);
    const known = amounts;
    const { columns } = known;
    const amount = (field: Amount): number =>
      columns[field] < 0 ? 0 : known.read(field, valueAt(record, paths[columns[field]]), line);
    /** Adds a member to the key and returns its length. */
    const hash = (column: number): number => {
      let value = valueAt(record, paths[column]) ?? '';
      if (typeof value === 'object' || (typeof value === 'number' && !Number.isSafeInteger(value))) {
        value = valueAt(parseObject(quoteLongNumbers(text), line), paths[column]) ?? '';
      }
      const part = typeof value === 'string' ? value : canonical(value, line);
      builder.key.addText(part);
      return part.length;
    };

    if (columns.tenant >= 0) hash(columns.tenant);
    const tenant = builder.key.low;
    let length = 0;
    for (const column of columns.key) length += hash(column);
    if (length === 0) throw badLine(line, `the key, ${quoted(paths[columns.key[0]].join('.'))}, is missing or empty.`);
    builder.add(amount('size'), amount('cost'), amount('time'), tenant);
  });
}
