import { SafehitError } from '../../core/model/errors.js';

export function badLine(line: number, problem: string): SafehitError {
  return new SafehitError('SAFEHIT_TRACE_ROW', `Line ${line}: ${problem}`);
}

export function badOption(problem: string): SafehitError {
  return new SafehitError('SAFEHIT_INVALID_OPTION', problem);
}
