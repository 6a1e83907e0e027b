import { badLine } from '../errors.js';
import type { Field } from '../trace-builder.js';
import { type Columns, describeColumns, FIELDS } from './columns.js';
import { quoted, type ReadContext, type TimeUnit } from './reader.js';

export type Amount = Exclude<Field, 'tenant'>;

const DECIMAL = /^\+?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;
/** `1.200` and `1,200` are 1200 in some countries and 1.2 in others. */
const ONE_GROUP = /^[1-9]\d{0,2}[.,]\d{3}$/;
const GROUPED = /^[1-9]\d{0,2}([,\s']\d{3})+(\.\d+)?$/;
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(Z|UTC|[-+]\d\d(?::?\d\d)?)?)?$/i;

const MILLISECONDS: Record<TimeUnit, number> = { s: 1000, ms: 1, us: 1e-3, ns: 1e-6 };
const EXPECTED: Record<Amount, string> = {
  size: 'a whole number of bytes, such as 1200',
  cost: 'a number from 0 up, such as 12.5',
  time: 'a number or a date such as 2024-03-01T10:00:00Z',
};

/** NaN for what is no number, or could be two. */
function parseNumber(text: string, whole: boolean): number {
  if (ONE_GROUP.test(text) && text.includes(whole ? '.' : ',')) return Number.NaN;
  if (DECIMAL.test(text)) return Number(text);
  if (GROUPED.test(text)) return Number(text.replace(/[,\s']/g, ''));
  return /^\d+,\d+$/.test(text) ? Number(text.replace(',', '.')) : Number.NaN;
}

/** Milliseconds since 1970, or NaN. A time without a zone is UTC, so that no machine's daylight saving moves it. */
function parseDate(text: string): number {
  const match = ISO_TIME.exec(text);
  if (match === null) return Number.NaN;
  const [, day, time = '00:00', zone = 'Z'] = match;
  const offset = /\d/.test(zone) ? `${zone.slice(0, 3)}:${zone.length > 3 ? zone.slice(-2) : '00'}` : 'Z';
  return Date.parse(`${day}T${time.replace(',', '.')}${offset}`);
}

/** By the column's name, or else by which unit makes the first time a date of our age; seconds failing both. */
function guessTimeUnit(name: string, first: number): TimeUnit {
  const suffix = /(?:^|[^a-z]|time|stamp|ts)(ms|us|ns)\)?$/i.exec(name)?.[1].toLowerCase();
  return (suffix as TimeUnit | undefined) ?? (first > 1e17 ? 'ns' : first > 1e14 ? 'us' : first > 1e11 ? 'ms' : 's');
}

/** Turns the cells of a file's size, cost and time columns into numbers, or says what is wrong with them. */
export class Amounts {
  readonly columns: Columns;
  private readonly millisecondsPerUnit: number;

  /** Also tells the builder and the user which columns there are. `firstTime` is the first row's. */
  constructor(
    private readonly names: readonly string[],
    found: Columns,
    firstTime: unknown,
    { options, builder, notes }: ReadContext,
  ) {
    const text = String(firstTime).trim();
    const number = parseNumber(text, false);
    const unreadable = found.time >= 0 && Number.isNaN(number) && Number.isNaN(parseDate(text));
    const doWithout = unreadable && options.ttl === undefined && options.time === undefined;
    this.columns = doWithout ? { ...found, time: -1 } : found;
    const unit = options.timeUnit ?? guessTimeUnit(names[found.time] ?? '', number);
    this.millisecondsPerUnit = MILLISECONDS[unit];

    builder.expect(FIELDS.filter((field) => this.columns[field] >= 0));
    notes.push(describeColumns(names, this.columns));
    if (doWithout)
      notes.push(`Column ${quoted(names[found.time])} is not used: ${quoted(text)} is not ${EXPECTED.time}.`);
    else if (found.time >= 0 && options.ttl !== undefined && !Number.isNaN(number) && options.timeUnit === undefined) {
      notes.push(`Times are taken to be in ${unit === 's' ? 'seconds' : unit}; --time-unit says otherwise.`);
    }
  }

  /** A size in bytes, a cost, or a time in milliseconds. */
  read(field: Amount, cell: unknown, line: number): number {
    const text = typeof cell === 'string' ? cell.trim() : undefined;
    const number = text === undefined ? cell : parseNumber(text, field === 'size');
    if (typeof number === 'number' && number >= 0 && number < Number.POSITIVE_INFINITY) {
      if (field === 'time') return number * this.millisecondsPerUnit;
      if (field === 'cost' || Number.isSafeInteger(number)) return number;
    }
    const date = field === 'time' && text !== undefined ? parseDate(text) : Number.NaN;
    if (!Number.isNaN(date)) return date;

    const found = cell === undefined || text === '' ? 'nothing' : quoted(text ?? JSON.stringify(cell));
    const problem = `column ${quoted(this.names[this.columns[field]])} has ${found}, not ${EXPECTED[field]}.`;
    throw badLine(line, `${problem} Mend the row, or leave the column out with --${field} none.`);
  }
}
