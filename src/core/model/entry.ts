import type { TagId } from './tags.js';

/** What the authority says is current: a version number, an ETag, or a record of several. */
export type Revisions = string | number | bigint | boolean | null | (object & { then?: never });

/** A nested read of a definition with `revisions`: the authority is asked about it on every read of the outer value. */
export interface Dependency {
  readonly definition: string;
  /** The nested read's whole identity. It holds raw key fields. */
  readonly identity: string;
  /** Canonical text. */
  readonly revisions: string;
  /** The nested read passed no context, so the authority gets none. */
  readonly contextless?: true;
}

/** The times in which an entry may be served. Instants are on this process's monotonic clock. */
export interface Freshness {
  /** Fresh while `now < freshUntil`. */
  freshUntil: number;
  /** The three windows are durations, each counted from `freshUntil`. */
  staleWhileRevalidate: number;
  staleIfError: number;
  /** How long the entry is kept, unserved, as the next load's previous value. */
  keepPrevious: number;
}

/** What is known of a value that no coherence lease vouched for. Only `serveDisconnected` can serve it. */
export interface Disconnection {
  /** No invalidation confirmed before this moment covers it. */
  readonly since: number;
  /** It may be served until then. `Infinity` while a later lease can still vouch for it. */
  readonly until: number;
}

/** What the invalidation log needs to judge an entry, or a load that will become one. */
export interface Stamp {
  /** No invalidation up to this position of the local log covers it. It starts as the load's first moment. */
  readonly position: number;
  /** The resource's tag, or 0 while no invalidation has made it worth computing. */
  resource: TagId;
  /** Tags of its own: explicit, inherited, the principal's. The definition's and the tenant's follow from its identity. */
  readonly tags: readonly TagId[];
  readonly disconnected?: Disconnection | undefined;
}

/** A loaded value with all the evidence that the guard needs. Every layer speaks in these. */
export interface Entry extends Freshness, Stamp {
  kind: 'value' | 'absent' | 'error';
  /** The protected form, as `Values.keep` made it. */
  value: unknown;
  /** Whether each caller needs `Values.handOut(value)` instead of `value` itself. */
  copy: boolean;
  storedAt: number;
  /** Canonical text of what `revisions` answered for this load. */
  revisions: string | undefined;
  dependencies: readonly Dependency[];
  /** Estimated heap, bookkeeping included. */
  bytes: number;
  cost: number;
  /** Must not leave this process, and neither may a value built from it. */
  local: boolean;
  disconnected?: Disconnection | undefined;
}

export const NO_DEPENDENCIES: readonly Dependency[] = [];

/** For a check that only invalidations and the lease can fail. */
export const AGELESS: Freshness = { freshUntil: Infinity, staleWhileRevalidate: 0, staleIfError: 0, keepPrevious: 0 };

/** How long after its freshness an entry is of any use. */
export function usefulFor(windows: Omit<Freshness, 'freshUntil'>): number {
  return Math.max(windows.staleWhileRevalidate, windows.staleIfError, windows.keepPrevious);
}

/** The moment after which the entry is of no further use. */
export function deadAt(entry: Freshness): number {
  return entry.freshUntil + usefulFor(entry);
}

/** Whether it predates a gap in the log or was built from a disconnected answer, so that no lease will vouch for it. */
export function isBeyondLeases<S extends Pick<Stamp, 'disconnected'>>(
  stamp: S,
): stamp is S & { disconnected: Disconnection } {
  return stamp.disconnected !== undefined && stamp.disconnected.until < Infinity;
}

/** For a value that was built from both. */
export function earliest(a: Disconnection | undefined, b: Disconnection | undefined): Disconnection | undefined {
  return a && b ? { since: Math.min(a.since, b.since), until: Math.min(a.until, b.until) } : (a ?? b);
}
