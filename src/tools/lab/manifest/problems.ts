import { SafehitError } from '../../../core/model/errors.js';
import { printable } from '../../report/table.js';

const MOST_PROBLEMS = 10;

export function badManifest(message: string, cause?: unknown): SafehitError<'SAFEHIT_INVALID_MANIFEST'> {
  return new SafehitError('SAFEHIT_INVALID_MANIFEST', message, { cause });
}

/** A manifest's own text or number, short and harmless in a terminal. */
export function quoted(value: unknown): string {
  if (typeof value === 'object' && value !== null) return Array.isArray(value) ? 'an array' : 'an object';
  if (typeof value !== 'string') return value === undefined ? 'nothing' : String(value);
  return printable(JSON.stringify(value.length > 60 ? `${value.slice(0, 60)}...` : value));
}

/** Collects what is wrong with a manifest, so that one run names several mistakes. */
export class Problems {
  private readonly lines: string[] = [];

  add(path: string, problem: string): void {
    this.lines.push(`  ${printable(path) || 'top level'}: ${problem}`);
    if (this.lines.length === MOST_PROBLEMS) this.raise(`; here are the first ${MOST_PROBLEMS} mistakes`);
  }

  raise(remark = ''): void {
    if (this.lines.length > 0) throw badManifest(`The manifest is not valid${remark}:\n${this.lines.join('\n')}`);
  }
}
