/** Why a request went to the origin. */
export type ForwardReason = 'bypass' | 'method' | 'uri-miss' | 'vary-miss' | 'miss' | 'request' | 'stale' | 'partial';

/** What this cache did with a request, as the parameters of `Cache-Status` (RFC 9211). */
export interface CacheStatus {
  readonly hit?: boolean;
  /** Whole seconds of freshness left; negative once stale. */
  readonly ttl?: number;
  readonly fwd?: ForwardReason;
  /** The status that the origin answered with. */
  readonly fwdStatus?: number;
  readonly collapsed?: boolean;
  readonly stored?: boolean;
  /** Written unquoted, so it must be a token, such as `no-store`. */
  readonly detail?: string | undefined;
}

/** The value of the field. `upstream` is what caches nearer to the origin wrote, which comes first. */
export function cacheStatus(status: CacheStatus, upstream?: string): string {
  let field = upstream ? `${upstream}, safehit` : 'safehit';
  if (status.hit) field += '; hit';
  if (status.ttl !== undefined) field += `; ttl=${status.ttl}`;
  if (status.fwd !== undefined) field += `; fwd=${status.fwd}`;
  if (status.fwdStatus !== undefined) field += `; fwd-status=${status.fwdStatus}`;
  if (status.collapsed) field += '; collapsed';
  if (status.stored) field += '; stored';
  if (status.detail !== undefined) field += `; detail=${status.detail}`;
  return field;
}
