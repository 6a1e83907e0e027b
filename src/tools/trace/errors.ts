import { SafehitError } from '../../core/model/errors.js';

export type TraceErrorCode =
  | 'SAFEHIT_TRACE_UNREADABLE'
  | 'SAFEHIT_TRACE_FORMAT'
  | 'SAFEHIT_TRACE_COLUMN'
  | 'SAFEHIT_TRACE_ROW'
  | 'SAFEHIT_TRACE_EMPTY'
  | 'SAFEHIT_INVALID_OPTION';

export class TraceError extends SafehitError<TraceErrorCode> {}

export function badLine(line: number, problem: string): TraceError {
  return new TraceError('SAFEHIT_TRACE_ROW', `Line ${line}: ${problem}`);
}

export function badOption(problem: string): TraceError {
  return new TraceError('SAFEHIT_INVALID_OPTION', problem);
}
