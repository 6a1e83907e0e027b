import { SafehitError } from '../../../core/model/errors.js';
import { RECORDING_MARK } from '../recording-format.js';
import { isAccessLogLine } from './access-log.js';
import { looksLikeOracleGeneral } from './oracle-general.js';
import type { Format } from './reader.js';

/** Files that start like this are none of ours, and each has its own fix. */
const FOREIGN: readonly (readonly [hex: string, advice: string])[] = [
  ['28b52ffd', 'compressed with zstd. Pipe it in: zstd -dc FILE | safehit trace -'],
  ['fd377a585a00', 'compressed with xz. Pipe it in: xz -dc FILE | safehit trace -'],
  ['504b0304', 'a zip archive or a workbook. Unpack it, or save the sheet as CSV.'],
  ['fffe', 'UTF-16 text. Save it as UTF-8.'],
  ['feff', 'UTF-16 text. Save it as UTF-8.'],
];
const SNIFFED_BYTES = 8192;
const SNIFFED_LINES = 10;

function isBinary(bytes: Buffer): boolean {
  const controls = bytes.filter((byte) => byte < 0x09 || (byte > 0x0d && byte < 0x1b)).length;
  return controls > 1 && controls * 32 > bytes.length;
}

/** By content, never by the file's name. `csv` stands for every table, also one of a single column. */
export function detectFormat(head: Buffer, asked: Format | undefined): Format {
  const start = head.subarray(0, SNIFFED_BYTES);
  if (asked === 'oracle-general' || (asked === undefined && looksLikeOracleGeneral(start))) return 'oracle-general';
  const signature = start.toString('hex', 0, 8);
  const advice = FOREIGN.find(([hex]) => signature.startsWith(hex))?.[1];
  if (advice !== undefined || isBinary(start)) {
    const problem = advice ?? 'binary, and neither gzip nor oracleGeneral. Unpack it, or convert it to CSV.';
    throw new SafehitError('SAFEHIT_TRACE_FORMAT', `The file is ${problem}`);
  }

  const lines = start
    .toString()
    .split(/\s*[\r\n]\s*/, SNIFFED_LINES)
    .filter((line) => line !== '');
  if (lines[0]?.startsWith(RECORDING_MARK)) return 'recording';
  if (asked !== undefined) return asked;
  // A few lines are looked at, so that a bad first one is reported rather than taken for a key.
  const object = lines.find((line) => /^\s*(\[\s*)?\{\s*("[^"]*"\s*:|$)/.test(line));
  if (object !== undefined) return /"hash_ids"\s*:/.test(object) ? 'prefix-blocks' : 'jsonl';
  return lines.some(isAccessLogLine) ? 'access-log' : 'csv';
}
