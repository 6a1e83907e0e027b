import { SafehitError } from '../../index.js';

/** The codes that `safehit/postgres` adds to the engine's. */
export type PostgresErrorCode =
  | 'SAFEHIT_SCHEMA_MISMATCH'
  | 'SAFEHIT_FLEET_MISMATCH'
  | 'SAFEHIT_COMMIT_UNKNOWN'
  | 'SAFEHIT_ROLLED_BACK'
  | 'SAFEHIT_ROW_SET_ASIDE'
  | 'SAFEHIT_NAMESPACE_NEGLECTED'
  | 'SAFEHIT_JOURNAL_FULL'
  | 'SAFEHIT_IDEMPOTENCY_CONFLICT'
  | 'SAFEHIT_INVALID_WRITE'
  | 'SAFEHIT_SINK_FAILED'
  | 'SAFEHIT_INVALID_EVENT';

export function postgresError(
  code: PostgresErrorCode,
  message: string,
  options?: ErrorOptions,
): SafehitError<PostgresErrorCode> {
  return new SafehitError(code, message, options);
}

/** Hears of failures in background work, which goes on regardless. */
export type ErrorListener = (error: unknown) => void;

/** Makes a listener safe to call from a loop that must not end. Without one, failures become process warnings. */
export function reporterFor(listener: ErrorListener | undefined): ErrorListener {
  const warn: ErrorListener = (error) => process.emitWarning(error instanceof Error ? error : String(error));
  if (listener === undefined) return warn;
  return (error) => void (async () => listener(error))().catch(warn);
}
