/** The engine's error codes. Adapters and tools define their own, with the same prefix. */
export type ErrorCode =
  | 'SAFEHIT_INVALID_OPTION'
  | 'SAFEHIT_INVALID_KEY'
  | 'SAFEHIT_INVALID_TAG'
  | 'SAFEHIT_INVALID_RESULT'
  | 'SAFEHIT_DUPLICATE_DEFINITION'
  | 'SAFEHIT_READ_ONLY_VALUE'
  | 'SAFEHIT_FORBIDDEN'
  | 'SAFEHIT_REVISION_UNSTABLE'
  | 'SAFEHIT_NESTED_SCOPE'
  | 'SAFEHIT_NESTED_CYCLE'
  | 'SAFEHIT_TIMEOUT'
  | 'SAFEHIT_LOAD_TIMEOUT'
  | 'SAFEHIT_LOAD_ABANDONED'
  | 'SAFEHIT_OVERLOADED'
  | 'SAFEHIT_BACKOFF'
  | 'SAFEHIT_INVALIDATION_UNCONFIRMED'
  | 'SAFEHIT_CLOSED';

/**
 * Every error that safehit raises itself. `code` is stable, and the message never holds a key field's value.
 *
 * @example
 * if (error instanceof SafehitError && error.code === 'SAFEHIT_FORBIDDEN') response.status(403);
 */
export class SafehitError<Code extends `SAFEHIT_${string}` = ErrorCode> extends Error {
  override readonly name: string = 'SafehitError';

  constructor(
    readonly code: Code,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}
