import { SafehitError } from '../../../core/model/errors.js';
import { formatBytes, formatCount } from '../../report/numbers.js';
import type { Progress } from '../../report/progress.js';
import { badOption } from '../errors.js';
import type { RecordingHeader } from '../recording-format.js';
import type { Trace } from '../trace.js';
import { TraceBuilder } from '../trace-builder.js';
import { accessLog } from './access-log.js';
import { FIELDS, isColumnName } from './columns.js';
import { detectLayout } from './delimited-layout.js';
import { KeyLines } from './lines.js';
import { oracleGeneral } from './oracle-general.js';
import { endOfLines, type Format, type ReadContext, type Reader, type ReadOptions } from './reader.js';
import type { Source } from './source.js';

export interface ReadTrace {
  readonly trace: Trace;
  /** In the file, or seen by the recorder. */
  readonly requests: number;
  readonly notes: readonly string[];
  readonly recorded?: RecordingHeader;
}

const LAYOUT_BYTES = 2 ** 16;

async function tableReader(context: ReadContext): Promise<Reader> {
  const { options, builder } = context;
  const start = context.head.subarray(0, LAYOUT_BYTES);
  const head = start.length < LAYOUT_BYTES ? start : start.subarray(0, endOfLines(start));
  const layout = detectLayout(head, (name) => isColumnName(name, options));
  const named = options.key !== undefined || options.format === 'csv' || options.format === 'tsv';
  if (layout.width === 1 && layout.header === undefined && !named)
    return fixedColumns(new KeyLines(builder), 'lines', options);
  const { DelimitedRows } = await import('./delimited.js');
  return new DelimitedRows(layout, context);
}

/** A flag that would be ignored is refused. */
function fixedColumns(reader: Reader, format: Format, options: ReadOptions): Reader {
  const flag = (['key', ...FIELDS] as const).find((name) => options[name] !== undefined && options[name] !== 'none');
  if (flag !== undefined)
    throw badOption(`--${flag} names a column, but this file is read as ${format}, which has none.`);
  return reader;
}

/** Readers that need more code are loaded on demand: starting up is a good part of a short run. */
async function readerFor(format: Format, context: ReadContext): Promise<Reader> {
  switch (format) {
    case 'lines':
      return fixedColumns(new KeyLines(context.builder), format, context.options);
    case 'access-log':
      return fixedColumns(accessLog(context), format, context.options);
    case 'oracle-general':
      return fixedColumns(oracleGeneral(context), format, context.options);
    case 'jsonl':
      return (await import('./json-lines.js')).jsonLines(context);
    default:
      return tableReader(context);
  }
}

function checkTimes({ times }: Trace, { disorder }: TraceBuilder, notes: string[]): void {
  if (times === undefined)
    throw badOption('--ttl needs times, and this trace has none. Name their column with --time.');
  if (disorder.lastBehindMs > 0 && disorder.lastBehindMs >= times[times.length - 1] - times[0]) {
    throw badOption('--ttl needs the oldest request first, and this trace ends before it starts. Sort it by time.');
  }
  if (disorder.requests === 0) return;
  notes.push(`Out of order: ${formatCount(disorder.requests)} of the times. Each counts as the latest before it.`);
}

export async function readTrace(
  source: Source,
  format: Format,
  options: ReadOptions & { readonly memory: number },
  progress: Progress,
): Promise<ReadTrace> {
  const { head } = source;
  const recording = format === 'recording' ? (await import('./recording.js')).readRecordingHeader(head) : undefined;
  const builder = new TraceBuilder(options.memory);
  const notes: string[] = [];
  const reader = await readerFor(format, { head, options, builder, notes: recording ? [] : notes });
  await source.feed(reader, (share) => progress.update(`Reading: ${formatCount(builder.requests)} requests`, share));
  const trace = builder.finish();
  if (trace.keys.length === 0) throw new SafehitError('SAFEHIT_TRACE_EMPTY', 'The trace holds no requests.');
  if (options.ttl !== undefined) checkTimes(trace, builder, notes);

  const limit = `the memory limit of ${formatBytes(options.memory)} (--memory)`;
  const covered = trace.totals.requests / builder.requests;
  if (trace.sampleRate < 1) {
    notes.push(
      `Sampled 1 key in ${formatCount(1 / trace.sampleRate)} to stay within ${limit}, so figures are estimates.`,
    );
  }
  if (covered < 1) {
    notes.push(
      `Only the first ${formatCount(trace.totals.requests)} requests fit ${limit}: there are too few keys to sample.`,
    );
  }
  if (recording === undefined && trace.keys.length > 1 && trace.keys.length === trace.hashes.length) {
    notes.push("No key comes twice. Check that the key names what is cached, and holds no request's own id or time.");
  }
  if (recording === undefined) return { trace, requests: builder.requests, notes };

  const { sampleRate, rows, totals } = recording;
  if (builder.requests !== rows) {
    const problem = `The recording should have ${rows} rows and has ${builder.requests}. Copy it again, whole and alone.`;
    throw new SafehitError('SAFEHIT_TRACE_ROW', problem);
  }
  if (sampleRate < 1)
    notes.push(`The recorder sampled 1 key in ${formatCount(1 / sampleRate)}, so figures are estimates.`);
  const share = { requests: totals.requests * covered, bytes: totals.bytes * covered, cost: totals.cost * covered };
  const whole = { ...trace, sampleRate: trace.sampleRate * sampleRate, totals: sampleRate < 1 ? share : trace.totals };
  return { trace: whole, requests: totals.requests, notes, recorded: recording };
}
