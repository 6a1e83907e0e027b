import { SafehitError } from '../../../index.js';

export type SemanticErrorCode =
  | 'SAFEHIT_INVALID_CALIBRATION'
  | 'SAFEHIT_INVALID_DATA'
  | 'SAFEHIT_INVALID_EMBEDDING'
  | 'SAFEHIT_EMBEDDER_MISMATCH'
  | 'SAFEHIT_BUDGET_UNMET';

export function semanticError(code: SemanticErrorCode, message: string): SafehitError<SemanticErrorCode> {
  return new SafehitError(code, message);
}
