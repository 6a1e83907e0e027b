import { SafehitError } from '../../../core/model/errors.js';
import { badLine } from '../errors.js';
import { padded, viewOf } from '../key-hash.js';
import type { TraceBuilder } from '../trace-builder.js';
import { type Amount, Amounts } from './amounts.js';
import { type Columns, chooseColumns } from './columns.js';
import { isFigure, type Layout } from './delimited-layout.js';
import { quoted, type ReadContext, type Reader, type ReadOptions } from './reader.js';
import { RowScanner, UNFINISHED } from './rows.js';

const ZERO = 0x30;
const POINT = 0x2e;
/** A double holds this many digits exactly. */
const EXACT_DIGITS = 15;
/** Rows per call of the loop, so that V8 optimises it as a function, early, rather than in mid-run. */
const STRIDE = 1024;

/** Without a header, only `key` and `key,size` are clear. */
function withoutHeader({ width, sample }: Layout, options: ReadOptions): ReadOptions {
  if (options.key !== undefined || width === 1) return options;
  const startsWithTimes = sample.every(
    ([cell], row) => /^(1\d{9}(\d{3})*(\.\d+)?$|\d{4}-\d\d-\d\d)/.test(cell) && cell >= (sample[row - 1]?.[0] ?? ''),
  );
  const sizes = sample.filter((cells) => isFigure(cells[1] ?? '')).length;
  if (width === 2 && sizes * 2 >= sample.length && !startsWithTimes)
    return { ...options, key: ['1'], size: options.size ?? '2' };
  throw new SafehitError(
    'SAFEHIT_TRACE_COLUMN',
    `The key column is unclear: the file has ${width} columns and no header that names one. Give its name or number, ` +
      'as in --key 2 (and --size, --cost, --time), or --format lines if each whole line is a key.',
  );
}

/** CSV, TSV and their kin. */
export class DelimitedRows implements Reader {
  private readonly row: RowScanner;
  private readonly builder: TraceBuilder;
  private readonly names: readonly string[];
  private readonly amounts: Amounts;
  private readonly columns: Columns;
  /** The fewest cells that hold every column in use. */
  private readonly needed: number;
  /** Of the bytes being read. */
  private view = viewOf(padded(0));
  private line: number;
  private toSkip: number;
  /** The sizes and costs so far, by which a spreadsheet's row of totals is known. */
  private sum = 0;

  constructor(
    layout: Layout,
    private readonly context: ReadContext,
  ) {
    const { header, width, sample } = layout;
    this.names = header ?? Array.from({ length: width }, (_, index) => String(index + 1));
    const found = chooseColumns(this.names, header ? context.options : withoutHeader(layout, context.options));
    this.amounts = new Amounts(this.names, found, sample[0]?.[found.time] ?? '', context);
    this.columns = this.amounts.columns;
    this.needed = 1 + Math.max(...Object.values(this.columns).flat());
    this.row = new RowScanner(layout.separator);
    this.builder = context.builder;
    this.line = layout.firstLine;
    this.toSkip = layout.firstByte;
    if (layout.firstLine > 2) context.notes.push(`The data starts on line ${layout.firstLine}, below the header.`);
  }

  read(bytes: Buffer): number {
    this.view = viewOf(bytes);
    let offset = Math.min(this.toSkip, bytes.length);
    this.toSkip -= offset;
    for (let before = -1; offset > before; ) {
      before = offset;
      offset = this.readSome(bytes, offset);
    }
    return offset;
  }

  stuck(): Error {
    return badLine(this.line, 'a quote is never closed, or the row is longer than the limit of 1 MB. Mend the row.');
  }

  private readSome(bytes: Buffer, start: number): number {
    let offset = start;
    for (let count = 0; count < STRIDE && offset < bytes.length; count++) {
      const next = this.row.scan(bytes, offset);
      if (next === UNFINISHED) break;
      if (this.row.filled > 0) this.add(bytes);
      this.line += this.row.lines;
      offset = next;
    }
    return offset;
  }

  private add(bytes: Buffer): void {
    const { row, columns, builder } = this;
    if (row.malformed || row.cells < this.needed || row.filled > this.names.length) throw this.misshapen();
    const size = columns.size < 0 ? 0 : this.amount(bytes, 'size', columns.size);
    const cost = columns.cost < 0 ? 0 : this.amount(bytes, 'cost', columns.cost);
    if (
      this.sum > 0 &&
      Math.abs(size + cost - this.sum) < 0.01 &&
      /^(grand )?(totals?|sum):?$/i.test(row.text(bytes, 0))
    ) {
      this.context.notes.push(`Line ${this.line} is a row of totals, and is left out.`);
      return;
    }
    this.sum += size + cost;
    const time = columns.time < 0 ? 0 : this.amount(bytes, 'time', columns.time);

    // Two tenants never share an entry, so the tenant is the first part of the key.
    if (columns.tenant >= 0) this.hash(bytes, columns.tenant);
    const tenant = builder.key.low;
    let length = 0;
    for (let part = 0; part < columns.key.length; part++) length += this.hash(bytes, columns.key[part]);
    if (length === 0) throw badLine(this.line, `the key, in column ${quoted(this.names[columns.key[0]])}, is empty.`);
    builder.add(size, cost, time, tenant);
  }

  /** Adds a cell to the key and returns its length. */
  private hash(bytes: Buffer, cell: number): number {
    const { row } = this;
    if (row.escaped) this.builder.key.addText(row.text(bytes, cell));
    else this.builder.key.addBytes(this.view, row.starts[cell], row.ends[cell]);
    return row.ends[cell] - row.starts[cell];
  }

  /** Plain digits are read from the bytes. Anything else becomes text first. */
  private amount(bytes: Buffer, field: Amount, cell: number): number {
    const start = this.row.starts[cell];
    const end = this.row.ends[cell];
    let digits = 0;
    let divisor = 0;
    let at = start;
    for (; at < end; at++) {
      const digit = bytes[at] - ZERO;
      if (digit >= 0 && digit <= 9) {
        digits = digits * 10 + digit;
        divisor *= 10;
      } else if (bytes[at] === POINT && divisor === 0 && at > start && field !== 'size') divisor = 1;
      else break;
    }
    const plain = at === end && end > start && end - start <= EXACT_DIGITS;
    return this.amounts.read(field, plain ? digits / (divisor || 1) : this.row.text(bytes, cell), this.line);
  }

  private misshapen(): Error {
    const { row, names } = this;
    if (row.malformed)
      return badLine(this.line, 'text follows a closing quote. A quote inside a cell is written twice.');
    const fix =
      row.cells > names.length ? 'Put quotes around a cell that holds the separator.' : 'Mend or delete the row.';
    return badLine(
      this.line,
      `it has ${row.cells} ${row.cells === 1 ? 'cell' : 'cells'}, where the table has ${names.length}. ${fix}`,
    );
  }
}
