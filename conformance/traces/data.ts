import { readFileSync } from 'node:fs';
import { gunzipSync } from 'node:zlib';
import { parse } from 'csv-parse/sync';

const FOLDER = '../shared/traces';

export interface Trace {
  /** By request, numbered from 0. */
  readonly keys: Int32Array;
  /** By request. Zero in a trace without sizes. */
  readonly sizes: Int32Array;
  readonly distinctKeys: number;
}

/** One trace at one capacity, with the published hit ratio of each policy. */
export interface Cell {
  readonly trace: string;
  readonly unit: 'entries' | 'bytes';
  readonly limit: number;
  readonly reference: Record<string, number>;
}

export function readTrace(name: string): Trace {
  const lines = gunzipSync(readFileSync(`${FOLDER}/${name}.txt.gz`))
    .toString()
    .trimEnd()
    .split('\n');
  const keys = Int32Array.from(lines, (line) => Number.parseInt(line, 10));
  const sizes = Int32Array.from(lines, (line) => (line.includes(',') ? Number(line.split(',')[1]) : 0));
  return { keys, sizes, distinctKeys: keys.reduce((most, key) => Math.max(most, key)) + 1 };
}

export function readCells(): Cell[] {
  const rows: Record<string, string>[] = parse(readFileSync(`${FOLDER}/reference.csv`), { columns: true });
  const cells = new Map<string, Cell>();
  for (const { trace, capacity, unit, policy, hit_ratio } of rows) {
    const name = `${trace} ${capacity} ${unit}`;
    const cell = cells.get(name) ?? { trace, unit: unit as Cell['unit'], limit: Number(capacity), reference: {} };
    cell.reference[policy] = Number(hit_ratio);
    cells.set(name, cell);
  }
  return [...cells.values()];
}
