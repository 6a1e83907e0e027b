export const LF = 0x0a;
export const CR = 0x0d;
export const SPACE = 0x20;
const QUOTE = 0x22;

/** `scan` met the end of its bytes inside a quoted cell. */
export const UNFINISHED = -1;

/**
 * Finds the cells of delimited rows (RFC 4180, with any line end and with spaces around cells) as ranges of bytes.
 * It makes no string unless asked to, which is what lets millions of rows a second through.
 */
export class RowScanner {
  readonly starts: number[] = [];
  readonly ends: number[] = [];
  /** The row's cells, and those up to its last that is not empty. */
  cells = 0;
  filled = 0;
  /** The lines that the row takes. */
  lines = 0;
  /** Some cell holds a doubled quote, so its bytes are not its text. */
  escaped = false;
  /** Something other than a separator followed a closing quote. */
  malformed = false;
  private readonly separator: number;

  constructor(separator: string) {
    this.separator = separator.charCodeAt(0);
  }

  /** Reads the row at `offset` and returns the next row's. `bytes` must end with a line end. */
  scan(bytes: Buffer, offset: number): number {
    const { separator, starts, ends } = this;
    this.cells = this.filled = 0;
    this.lines = 1;
    this.escaped = this.malformed = false;
    for (let at = offset; ; at++) {
      while (bytes[at] === SPACE) at++;
      const quoted = bytes[at] === QUOTE;
      let start = quoted ? at + 1 : at;
      if (quoted) at = this.closingQuote(bytes, start);
      if (at === UNFINISHED) return UNFINISHED;
      const closedAt = at;
      let byte = bytes[at];
      while (byte !== separator && byte !== LF && byte !== CR) byte = bytes[++at];
      let end = at;
      while (end > start && bytes[end - 1] === SPACE) end--;
      if (quoted) {
        this.malformed ||= end !== closedAt + 1;
        for (end = closedAt; end > start && bytes[end - 1] === SPACE; ) end--;
        while (start < end && bytes[start] === SPACE) start++;
      }
      starts[this.cells] = start;
      ends[this.cells++] = end;
      if (end > start) this.filled = this.cells;
      if (byte !== separator) return afterLineEnd(bytes, at);
    }
  }

  text(bytes: Buffer, cell: number): string {
    const text = bytes.toString('utf8', this.starts[cell], this.ends[cell]);
    return this.escaped ? text.replaceAll('""', '"') : text;
  }

  private closingQuote(bytes: Buffer, start: number): number {
    for (let at = start; at < bytes.length; at++) {
      if (bytes[at] === LF || (bytes[at] === CR && bytes[at + 1] !== LF)) this.lines++;
      if (bytes[at] !== QUOTE) continue;
      if (bytes[at + 1] !== QUOTE) return at;
      this.escaped = true;
      at++;
    }
    return UNFINISHED;
  }
}

/** The offset after the LF, CR or CRLF at `at`. */
export function afterLineEnd(bytes: Buffer, at: number): number {
  return bytes[at] === CR && at + 1 < bytes.length && bytes[at + 1] === LF ? at + 2 : at + 1;
}
