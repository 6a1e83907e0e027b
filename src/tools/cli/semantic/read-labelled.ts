import { readFile, stat } from 'node:fs/promises';
import { parse } from 'csv-parse/sync';
import type {
  LabelledData,
  LabelledPair,
  LabelledQuestion,
} from '../../../adapters/ai/semantic/calibration/labelled.js';
import { SafehitError } from '../../../core/model/errors.js';
import { detectLayout } from '../../trace/input/delimited-layout.js';

const MOST_BYTES = 2 ** 27;

/** The names that each column goes by, in lower case and without separators. The first that a file has is taken. */
const COLUMNS = {
  text: ['text', 'question', 'query', 'prompt', 'utterance'],
  category: ['category', 'intent', 'group', 'label', 'answer'],
  a: ['a', 'sentence1', 'question1', 'text1', 'texta'],
  b: ['b', 'sentence2', 'question2', 'text2', 'textb'],
  same: ['same', 'isduplicate', 'label'],
  time: ['time', 'timestamp', 'date', 'createdat'],
};
type Column = keyof typeof COLUMNS;
const TRUTH = new Map([
  ...['true', 'yes', '1', '1.0'].map((word) => [word, true] as const),
  ...['false', 'no', '0', '0.0'].map((word) => [word, false] as const),
]);
const EXPECTED = 'It needs the columns text and category, or a, b and same';

interface Row {
  /** Such as `line 7`. */
  readonly place: string;
  readonly cells: ReadonlyMap<string, unknown>;
}

const badData = (message: string): Error => new SafehitError('SAFEHIT_INVALID_DATA', message);
const simplify = (name: string): string => name.toLowerCase().replace(/[\s_-]/g, '');
const isKnown = (name: string): boolean => Object.values(COLUMNS).some((names) => names.includes(simplify(name)));

function jsonRows(text: string): Row[] {
  const parseAt = (json: string, place: string): unknown => {
    try {
      return JSON.parse(json);
    } catch {
      throw badData(`${place} is not valid JSON. Give one object a line, or one array of objects.`);
    }
  };
  const toRow = (value: unknown, place: string): Row => ({
    place,
    cells: new Map(Object.entries(Object(value)).map(([name, cell]) => [simplify(name), cell])),
  });
  if (/^\s*\[/.test(text)) return (parseAt(text, 'it') as unknown[]).map((item, at) => toRow(item, `item ${at + 1}`));
  return text
    .split('\n')
    .flatMap((line, at) => (line.trim() === '' ? [] : [toRow(parseAt(line, `line ${at + 1}`), `line ${at + 1}`)]));
}

function delimitedRows(text: string): Row[] {
  const bytes = Buffer.from(text);
  const { separator, header, firstLine, firstByte } = detectLayout(bytes.subarray(0, 2 ** 16), isKnown);
  if (header === undefined) throw badData(`no header row was found. ${EXPECTED}.`);
  const names = header.map(simplify);
  const twice = names.find((name, at) => isKnown(name) && names.indexOf(name) !== at);
  if (twice !== undefined) throw badData(`two columns are named ${twice}. Remove or rename one.`);

  const rows: Row[] = [];
  const onRecord = (cells: string[], { lines }: { lines: number }): undefined => {
    const place = `line ${firstLine + lines - 1}`;
    if (cells.slice(names.length).some((cell) => cell.trim() !== '')) {
      throw badData(`${place} has more cells than the header. Put quotes around a text that holds "${separator}".`);
    }
    const isHeader = names.every((name, at) => simplify(cells[at] ?? '') === name);
    if (!isHeader) rows.push({ place, cells: new Map(names.map((name, at) => [name, cells[at]])) });
  };
  const lenient = { relax_column_count: true, relax_quotes: true, skip_records_with_empty_values: true };
  const trim = { ltrim: separator !== '\t' };
  parse(bytes.subarray(firstByte), { delimiter: separator, ...lenient, ...trim, on_record: onRecord });
  return rows;
}

function timeOf(cell: string, place: string): number {
  if (/^\d+(\.\d+)?$/.test(cell)) return Number(cell);
  const time = /^\d{4}-\d\d-\d\d([T ]|$)/.test(cell) ? Date.parse(cell) : Number.NaN;
  if (Number.isNaN(time)) throw badData(`the time in ${place} is neither a number nor a date such as 2024-03-31.`);
  return time;
}

function label(rows: Row[], byTime: boolean): LabelledData {
  if (rows.length === 0) throw badData('it has no rows of data.');
  const nameOf = (column: Column): string | undefined => COLUMNS[column].find((name) => rows[0].cells.has(name));
  const reader = (column: Column): ((row: Row) => string) => {
    const name = nameOf(column);
    if (name === undefined) throw badData(`it has no column named ${column}. ${EXPECTED}.`);
    return ({ cells, place }) => {
      const cell = cells.get(name) ?? '';
      const text = typeof cell === 'object' ? '' : String(cell).trim();
      if (text === '') throw badData(`${place} has no ${name}. Fill it in or remove the row.`);
      return text;
    };
  };

  let ordered = rows;
  if (byTime && nameOf('time') !== undefined) {
    const time = reader('time');
    const timed = rows.map((row) => ({ row, time: timeOf(time(row), row.place) }));
    ordered = timed.sort((a, b) => a.time - b.time).map(({ row }) => row);
  }
  const sides = [nameOf('a'), nameOf('b')].filter(Boolean).length;
  if (sides === 0 || (sides === 1 && nameOf('text') !== undefined)) {
    const [text, category] = [reader('text'), reader('category')];
    return ordered.map((row): LabelledQuestion => ({ text: text(row), category: category(row).toLowerCase() }));
  }
  const [a, b, verdict] = [reader('a'), reader('b'), reader('same')];
  return ordered.map((row): LabelledPair => {
    const same = TRUTH.get(verdict(row).toLowerCase());
    if (same === undefined) throw badData(`in ${row.place}, same must be true or false, yes or no, or 1 or 0.`);
    return { a: a(row), b: b(row), same };
  });
}

/** Reads labelled questions or pairs from CSV, JSON Lines or a JSON array. `byTime` sorts by the time column, if any. */
export function parseLabelled(bytes: Uint8Array, name: string, byTime = false): LabelledData {
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes).replace(/\r\n?/g, '\n');
    if (text.trim() === '') throw badData('it is empty.');
    return label(/^(\s*(\{|\[\s*[{\]])|.*\n\{")/.test(text) ? jsonRows(text) : delimitedRows(text), byTime);
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    if (code === undefined) throw error;
    const isEncoding = code === 'ERR_ENCODING_INVALID_ENCODED_DATA';
    throw badData(`Cannot use ${name}: ${isEncoding ? 'it is not UTF-8 text. Save it as CSV UTF-8.' : message}`);
  }
}

export async function readInput(path: string): Promise<Buffer> {
  const explain = ({ code }: NodeJS.ErrnoException): never => {
    const reason = { ENOENT: 'there is no such file', EISDIR: 'it is a folder' }[code ?? ''];
    throw badData(`Cannot read ${path}: ${reason ?? `the system refused with ${code}`}.`);
  };
  const { size } = await stat(path).catch(explain);
  if (size > MOST_BYTES) throw badData(`Cannot use ${path}: it is larger than 128 MB. Take a sample of it.`);
  return readFile(path).catch(explain);
}
