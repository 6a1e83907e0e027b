import type { ErrorClass } from './decision.js';

/** A text is an error's whole code, name or class name. A pattern is tried on its message. */
type Sign = string | RegExp;

interface Row {
  /** Limits the row to errors with this sign, where its other signs could mean something else elsewhere. */
  readonly only?: Sign;
  /** The origin is down, overloaded or throttling. A wrong entry here serves stale data, so doubt means no entry. */
  readonly transient?: readonly Sign[];
  /** The origin answered, and the caller may not have the value. */
  readonly refused?: readonly Sign[];
  /** Exceptions to this row's `transient`. */
  readonly unless?: Sign;
}

const words = (text: string): string[] => text.trim().split(/\s+/);

const TABLE: readonly Row[] = [
  {
    transient: words('SAFEHIT_TIMEOUT SAFEHIT_LOAD_TIMEOUT SAFEHIT_OVERLOADED SAFEHIT_BACKOFF'),
    refused: ['SAFEHIT_FORBIDDEN'],
  },
  // Sockets and DNS; fetch; `AbortSignal.timeout` and many clients; the OpenAI and Anthropic SDKs.
  {
    transient: words(`
      ECONNREFUSED ECONNRESET ECONNABORTED EPIPE ETIMEDOUT ESOCKETTIMEDOUT
      EAI_AGAIN ENOTFOUND EHOSTUNREACH EHOSTDOWN ENETUNREACH ENETDOWN
      UND_ERR_CONNECT_TIMEOUT UND_ERR_HEADERS_TIMEOUT UND_ERR_BODY_TIMEOUT UND_ERR_SOCKET
      TimeoutError APIConnectionError APIConnectionTimeoutError`),
  },
  // axios gives a body that was cut short the same code as one that is too large.
  { only: 'ERR_BAD_RESPONSE', transient: [/^stream has been aborted$/] },
  // PostgreSQL: no connection; out of resources; a lock, transaction or session timeout; stopping or starting.
  {
    transient: words('08000 08001 08003 08006 53000 53100 53200 53300 55P03 25P04 57P05 57P01 57P02 57P03'),
    refused: words('42501 28000 28P01'),
  },
  // A statement timeout has the same code as the caller's own cancel.
  { transient: ['57014'], unless: /due to user request/ },
  { only: '40001', transient: [/due to conflict with recovery/] },
  // PgBouncer reports its own trouble under the code that PostgreSQL gives a wrong number of parameters.
  {
    only: '08P01',
    transient: [
      /^(query_wait_timeout|query[ _]timeout|client_login_timeout|no more connections allowed)/,
      /^(server (conn crashed|login has been failing|shutting down)|pgbouncer cannot connect|database .* is disabled)/,
    ],
    refused: [/^\S+ authentication failed/, /^no such user/],
  },
  // pg gives these no code.
  {
    transient: [
      /^Connection terminated (unexpectedly|due to connection timeout)$/,
      /^(Query read timeout|timeout expired|timeout exceeded when trying to connect)$/,
      /^Client has encountered a connection error and is not queryable$/,
    ],
  },
  // postgres.js
  { transient: words('CONNECT_TIMEOUT CONNECTION_CLOSED QUERY_TIMEOUT') },
  // mysql2. MariaDB's statement timeout has no code there.
  {
    transient: [
      ...words(`
        PROTOCOL_CONNECTION_LOST PROTOCOL_SEQUENCE_TIMEOUT POOL_CONNLIMIT POOL_ENQUEUELIMIT
        ER_CON_COUNT_ERROR ER_TOO_MANY_USER_CONNECTIONS ER_USER_LIMIT_REACHED ER_OUT_OF_RESOURCES ER_CANT_CREATE_THREAD
        ER_SERVER_SHUTDOWN ER_LOCK_WAIT_TIMEOUT ER_QUERY_TIMEOUT ER_CLIENT_INTERACTION_TIMEOUT`),
      /^Query execution was interrupted \(max_statement_time exceeded\)/,
    ],
    refused: words(`
      ER_ACCESS_DENIED_ERROR ER_ACCESS_DENIED_NO_PASSWORD_ERROR ER_ACCOUNT_HAS_BEEN_LOCKED ER_HOST_NOT_PRIVILEGED
      ER_DBACCESS_DENIED_ERROR ER_TABLEACCESS_DENIED_ERROR ER_COLUMNACCESS_DENIED_ERROR ER_PROCACCESS_DENIED_ERROR
      ER_SPECIFIC_ACCESS_DENIED_ERROR`),
  },
  // Prisma, and the kinds of its driver adapters, which a raw query reports without their P code.
  {
    transient: words(`
      P1001 P1002 P1008 P1017 P2024 P2037 DatabaseNotReachable SocketTimeout ConnectionClosed TooManyConnections`),
    refused: words('P1000 P1010 AuthenticationFailed DatabaseAccessDenied'),
  },
  // Its MariaDB adapter passes on MySQL's numbers, and has one error for a pool that is full, down or not let in.
  {
    only: 'mysql',
    transient: [...words('1053 1205 1226 1969 3024'), /^(connect|getaddrinfo) E[A-Z_]+ |^pool .*active=[1-9]/s],
    refused: [...words('1142 1143 1227 1370'), /Access denied for user/],
  },
  { only: 'P2028', transient: [/Unable to start a transaction in the given time/] },
  // Without an adapter, a query that had to connect first loses its code.
  {
    only: 'PrismaClientInitializationError',
    transient: [/^(Can't reach database server|Timed out fetching a new connection|Too many database connections)/m],
    refused: [/^(Authentication failed against|User .*was denied access on the database)/m],
  },
  // The pools of Sequelize and Knex.
  { transient: words('SequelizeConnectionAcquireTimeoutError KnexTimeoutError') },
  // mongodb and Mongoose
  {
    transient: words(`
      MongoServerSelectionError MongooseServerSelectionError MongoNetworkError MongoNetworkTimeoutError
      MongoPoolClearedError PoolClearedOnNetworkError MongoWaitQueueTimeoutError MongoOperationTimeoutError`),
  },
  { only: 'MongooseError', transient: [/ buffering timed out after \d+ms$/] },
  {
    only: 'MongoServerError',
    transient: words(`
      HostUnreachable HostNotFound NetworkTimeout SocketException MaxTimeMSExpired ExceededTimeLimit ShutdownInProgress
      InterruptedAtShutdown InterruptedDueToReplStateChange PrimarySteppedDown NotWritablePrimary
      NotPrimaryNoSecondaryOk NotPrimaryOrSecondary ReadConcernMajorityNotAvailableYet`),
    refused: words('Unauthorized AuthenticationFailed'),
  },
  // Redis itself, then ioredis, then node-redis.
  {
    transient: [
      /^(LOADING|BUSY) (Redis|Valkey) |^(CLUSTERDOWN|MASTERDOWN|TRYAGAIN) |^ERR max number of clients/,
      'MaxRetriesPerRequestError',
      'ClusterAllFailedError',
      /^(Command timed out|Connection is closed\.|None of startup nodes is available)$/,
      /^(Stream isn't writeable|Cluster isn't ready) and enableOfflineQueue|^All sentinels are unreachable/,
      ...words(`
        ConnectionTimeoutError SocketTimeoutError SocketClosedUnexpectedlyError ClientOfflineError
        RootNodesUnavailableError`),
    ],
    refused: [/^(NOAUTH|WRONGPASS|NOPERM) /],
  },
  // The AWS SDK, for services that send these with the status 400.
  {
    transient: words(`
      Throttling ThrottlingException ThrottledException RequestThrottled RequestThrottledException EC2ThrottledException
      ProvisionedThroughputExceededException RequestLimitExceeded BandwidthLimitExceeded TooManyRequestsException
      PriorRequestNotComplete SlowDown RequestTimeout RequestTimeoutException`),
    refused: words(`
      AccessDenied AccessDeniedException NotAuthorizedException UnrecognizedClientException InvalidSignatureException
      ExpiredToken ExpiredTokenException`),
  },
  // gRPC's codes are small numbers, which mean other things elsewhere. 8 is also a message over the size limit.
  {
    transient: [/^(4 DEADLINE_EXCEEDED|8 RESOURCE_EXHAUSTED|14 UNAVAILABLE): /],
    unless: /larger than/,
    refused: [/^(5 NOT_FOUND|7 PERMISSION_DENIED|16 UNAUTHENTICATED): /],
  },
];

const isRefusedStatus = (status: number): boolean => [401, 403, 404, 410].includes(status);
const isTransientStatus = (status: number): boolean =>
  status === 408 || status === 429 || (status >= 500 && status <= 599);

const MAX_CAUSES = 16;

type HeaderBag = { get?: (name: string) => unknown; 'retry-after'?: unknown; 'Retry-After'?: unknown };

/** The members in which common clients report a failure. Any of them may be missing or of another type. */
interface Thrown {
  name?: unknown;
  message?: unknown;
  code?: unknown;
  status?: unknown;
  statusCode?: unknown;
  headers?: HeaderBag;
  responseHeaders?: HeaderBag;
  response?: Thrown;
  cause?: unknown;
  errors?: unknown;
  /** AWS */
  $metadata?: { httpStatusCode?: unknown };
  /** MongoDB */
  codeName?: unknown;
  /** Prisma */
  errorCode?: unknown;
  kind?: unknown;
  originalCode?: unknown;
  meta?: { driverAdapterError?: unknown };
  /** Sequelize */
  original?: unknown;
  /** TypeORM */
  driverError?: unknown;
  /** axios */
  config?: { signal?: { reason?: unknown } };
}

/** Prisma without an adapter passes on a database error that it has no code for as text only. */
const QUOTED_BY_PRISMA = /PostgresError \{ code: "(?<code>\w{5})", message: "(?<message>[^"]*)/;

/** The error, and all that it wraps or aggregates. */
function causes(error: unknown): Thrown[] {
  const found: Thrown[] = [];
  const add = (candidate: unknown): void => {
    if (typeof candidate === 'object' && candidate !== null && found.length < MAX_CAUSES) found.push(candidate);
  };
  add(error);
  for (const { name, code, kind, message, cause, errors, original, driverError, meta, config } of found) {
    [cause, original, driverError, meta?.driverAdapterError].forEach(add);
    if (Array.isArray(errors)) errors.forEach(add);
    if (kind === 'mysql' && typeof cause === 'string') add({ kind, message: cause });
    if (code === 'P2010') add(meta);
    if (name === 'PrismaClientUnknownRequestError') add({ ...QUOTED_BY_PRISMA.exec(String(message))?.groups });
    // Only the signal's reason tells axios's `AbortSignal.timeout` from the caller's own abort.
    if (code === 'ERR_CANCELED') add(config?.signal?.reason);
  }
  return found;
}

function hasStatus({ status, statusCode, response, $metadata }: Thrown, matches: (status: number) => boolean): boolean {
  const candidates = [status, statusCode, response?.status, response?.statusCode, $metadata?.httpStatusCode];
  return candidates.some((candidate) => typeof candidate === 'number' && matches(candidate));
}

function isListed(error: Thrown, column: 'transient' | 'refused'): boolean {
  const { code, errorCode, originalCode, codeName, kind, name, message } = error;
  const names = [code, errorCode, originalCode, codeName, kind, name, error.constructor?.name];
  const has = (sign: Sign): boolean =>
    typeof sign === 'string' ? names.includes(sign) : typeof message === 'string' && sign.test(message);
  return TABLE.some(
    ({ only, unless, [column]: signs }) =>
      (only === undefined || has(only)) && signs?.some(has) && !(column === 'transient' && unless && has(unless)),
  );
}

/** A refusal anywhere among the causes wins, whatever wraps it and whatever `isTransient` says. */
export function classify(error: unknown, isTransient?: (error: unknown) => boolean): Exclude<ErrorClass, 'stable'> {
  try {
    const all = causes(error);
    if (all.some((cause) => hasStatus(cause, isRefusedStatus) || isListed(cause, 'refused'))) return 'refused';
    if (all.some((cause) => hasStatus(cause, isTransientStatus) || isListed(cause, 'transient'))) return 'transient';
    return all.some((cause) => isTransient?.(cause) === true) ? 'transient' : 'unknown';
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
