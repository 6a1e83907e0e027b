import type { ErrorClass } from './decision.js';

const REFUSALS = new Set([401, 403, 404, 410]);

const TRANSIENT_CODES = new Set([
  ...['ECONNREFUSED', 'ECONNRESET', 'ECONNABORTED', 'EPIPE', 'ETIMEDOUT', 'ESOCKETTIMEDOUT'],
  ...['EAI_AGAIN', 'ENOTFOUND', 'EHOSTUNREACH', 'EHOSTDOWN', 'ENETUNREACH', 'ENETDOWN'],
  ...['UND_ERR_CONNECT_TIMEOUT', 'UND_ERR_HEADERS_TIMEOUT', 'UND_ERR_BODY_TIMEOUT', 'UND_ERR_SOCKET'],
  // PostgreSQL: connection exceptions, too many connections, and a server that is stopping or starting.
  ...['08000', '08001', '08003', '08006', '53300', '57P01', '57P02', '57P03'],
  ...['SAFEHIT_TIMEOUT', 'SAFEHIT_LOAD_TIMEOUT', 'SAFEHIT_OVERLOADED', 'SAFEHIT_BACKOFF'],
]);

/** By name or class: `AbortSignal.timeout` and many clients; the OpenAI and Anthropic SDKs. */
const TRANSIENT_NAMES = new Set(['TimeoutError', 'APIConnectionError', 'APIConnectionTimeoutError']);

/** `pg` gives a lost connection and a full pool no code. */
const TRANSIENT_MESSAGES = new Set([
  'Connection terminated unexpectedly',
  'Connection terminated due to connection timeout',
  'timeout exceeded when trying to connect',
]);

const MAX_CAUSES = 16;

type HeaderBag = { get?: (name: string) => unknown; 'retry-after'?: unknown; 'Retry-After'?: unknown };

/** The members in which common clients report a failure. Any of them may be missing or of another type. */
interface Thrown {
  name?: string;
  message?: string;
  code?: string;
  status?: unknown;
  statusCode?: unknown;
  headers?: HeaderBag;
  responseHeaders?: HeaderBag;
  response?: Thrown;
  $metadata?: { httpStatusCode?: unknown };
  cause?: unknown;
  errors?: unknown;
}

/** The error, and what it wraps as `cause` or aggregates as `errors`. */
function causes(error: unknown): Thrown[] {
  const found: Thrown[] = [];
  const add = (candidate: unknown): void => {
    if (typeof candidate === 'object' && candidate !== null && found.length < MAX_CAUSES) found.push(candidate);
  };
  add(error);
  for (const { cause, errors } of found) {
    add(cause);
    if (Array.isArray(errors)) errors.forEach(add);
  }
  return found;
}

function hasStatus({ status, statusCode, response, $metadata }: Thrown, matches: (status: number) => boolean): boolean {
  const candidates = [status, statusCode, response?.status, response?.statusCode, $metadata?.httpStatusCode];
  return candidates.some((candidate) => typeof candidate === 'number' && matches(candidate));
}

export function isRateLimit(error: unknown): boolean {
  return causes(error).some((cause) => hasStatus(cause, (status) => status === 429));
}

function isKnownTransient(error: Thrown): boolean {
  if (hasStatus(error, (status) => status === 408 || status === 429 || (status >= 500 && status <= 599))) return true;
  return (
    TRANSIENT_CODES.has(error.code ?? '') ||
    TRANSIENT_MESSAGES.has(error.message ?? '') ||
    TRANSIENT_NAMES.has(error.name ?? '') ||
    TRANSIENT_NAMES.has(error.constructor?.name)
  );
}

/** A refusal anywhere among the causes wins, whatever wraps it and whatever `isTransient` says. */
export function classify(error: unknown, isTransient?: (error: unknown) => boolean): Exclude<ErrorClass, 'stable'> {
  try {
    const all = causes(error);
    if (all.some((cause) => hasStatus(cause, (status) => REFUSALS.has(status)) || cause.code === 'SAFEHIT_FORBIDDEN'))
      return 'refused';
    return all.some(isKnownTransient) || (isTransient && all.some((cause) => isTransient(cause) === true))
      ? 'transient'
      : 'unknown';
  } catch {
    // The caller must get the origin's error, not one from a predicate or a getter that looked at it.
    return 'unknown';
  }
}

/** Milliseconds that the error's `Retry-After` header asks for, or 0. */
export function retryAfterMs(error: unknown, wallTime: number): number {
  for (const cause of causes(error)) {
    const headers = cause.headers ?? cause.responseHeaders ?? cause.response?.headers;
    const header =
      typeof headers?.get === 'function'
        ? headers.get('retry-after')
        : (headers?.['retry-after'] ?? headers?.['Retry-After']);
    if (typeof header !== 'string' && typeof header !== 'number') continue;
    const delay = Number.isNaN(Number(header)) ? Date.parse(String(header)) - wallTime : Number(header) * 1000;
    if (delay > 0) return delay;
  }
  return 0;
}
