import { type Html, html } from './html.js';

export interface Table {
  readonly columns: readonly string[];
  /** Already formatted. A column whose cells are all figures is aligned to the right. */
  readonly rows: readonly (readonly (string | number)[])[];
}

/** Spells out control and direction characters, which could move a terminal's cursor or reorder what it shows. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Text that Markdown shows as it is, on one line. */
export function markdownText(text: string): string {
  return printable(text)
    .replace(/[\\`*_[\]<>|&~#!$@]|:(?=\/\/)|(?<=www)\./g, '\\$&')
    .replace(/^(\s*)([-+])(?=\s)|^(\s*\d+)([.)])(?=\s)/, '$1$3\\$2$4');
}

function figureColumns({ columns, rows }: Table): boolean[] {
  return columns.map((_, column) => rows.every((row) => /^([-+]?\d[\d,.]* ?\S{0,3}|-?)$/.test(String(row[column]))));
}

function aligned(table: Table, clean: (text: string) => string): { lines: string[][]; widths: number[] } {
  const cells = [table.columns, ...table.rows].map((row) => row.map((cell) => clean(String(cell))));
  const widths = table.columns.map((_, column) => cells.reduce((most, row) => Math.max(most, row[column].length), 3));
  const right = figureColumns(table);
  const pad = (cell: string, column: number): string =>
    right[column] ? cell.padStart(widths[column]) : cell.padEnd(widths[column]);
  return { lines: cells.map((row) => row.map(pad)), widths };
}

/** For a terminal. No line break at the end. */
export function textTable(table: Table): string {
  const { lines, widths } = aligned(table, printable);
  const rule = widths.map((width) => '-'.repeat(width));
  return [lines[0], rule, ...lines.slice(1)].map((line) => line.join('  ').trimEnd()).join('\n');
}

/** GitHub's flavour. No line break at the end. */
export function markdownTable(table: Table): string {
  const { lines, widths } = aligned(table, markdownText);
  const rule = figureColumns(table).map((right, column) => '-'.repeat(widths[column] - 1) + (right ? ':' : '-'));
  return [lines[0], rule, ...lines.slice(1)].map((line) => `| ${line.join(' | ')} |`).join('\n');
}

export function htmlTable(table: Table): Html {
  const align = figureColumns(table).map((right) => right && html` class="right"`);
  const head = table.columns.map((title, column) => html`<th scope="col"${align[column]}>${title}</th>`);
  const body = table.rows.map(
    (row) => html`<tr>${row.map((cell, column) => html`<td${align[column]}>${cell}</td>`)}</tr>\n`,
  );
  return html`<div class="scroll"><table><thead><tr>${head}</tr></thead>\n<tbody>${body}</tbody></table></div>\n`;
}
