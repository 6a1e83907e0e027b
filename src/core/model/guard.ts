// Every decision to serve or to store is taken here.
import type { NotStoredReason, Verdict } from './decision.js';
import type { Freshness } from './entry.js';
import { GONE, NEVER } from './log.js';

/** Whether this process can be sure of having heard every invalidation. `grace` is `serveDisconnected`. */
export type Trust = 'held' | 'grace' | 'lapsed';

/** Everything that the guard knows besides the entry's own times. */
export interface Situation {
  readonly now: number;
  readonly revisionsMatch: boolean;
  /** From the invalidation log: `GONE`, `NEVER`, or when a soft invalidation came. */
  readonly staleSince: number;
  readonly trust: Trust;
  /** The origin has just failed with an error known to be transient. */
  readonly originDown: boolean;
}

/** May this entry be served, and as what? Being the right value comes before being a recent one. */
export function mayServe(entry: Readonly<Freshness>, situation: Situation): Verdict {
  const { now, staleSince, trust } = situation;
  if (!situation.revisionsMatch) return { outcome: 'miss', reason: 'revision-changed' };
  if (staleSince === GONE) return { outcome: 'miss', reason: 'invalidated' };
  if (trust === 'lapsed') return { outcome: 'miss', reason: 'lease-lapsed' };

  const softened = staleSince < entry.freshUntil;
  const staleFor = now - (softened ? staleSince : entry.freshUntil);
  if (staleFor < 0) return { outcome: 'fresh', reason: trust === 'grace' ? 'disconnected' : 'within-ttl' };

  const reason = trust === 'grace' ? 'disconnected' : softened ? 'soft-invalidated' : 'ttl-passed';
  if (situation.originDown && staleFor < entry.staleIfError) return { outcome: 'stale-if-error', reason };
  if (staleFor < entry.staleWhileRevalidate) return { outcome: 'stale-while-revalidate', reason };
  return { outcome: 'miss', reason: softened ? 'invalidated' : 'expired' };
}

/** What happened around a load. */
export interface Circumstances {
  /** From the invalidation log, counted from the load's start. */
  readonly staleSince: number;
  /** The same, counted from `originLag` before it; `NEVER` for an origin that does not lag. */
  readonly laggingSince: number;
  readonly trust: Trust;
  /** A later load has taken its place. */
  readonly superseded: boolean;
}

/** May a load's result be stored? If not, why not. */
export function mayStore({ staleSince, laggingSince, trust, superseded }: Circumstances): true | NotStoredReason {
  if (staleSince === GONE) return 'invalidated';
  if (laggingSince !== NEVER) return 'origin-lag';
  if (trust === 'lapsed') return 'lease-lapsed';
  return superseded ? 'fenced' : true;
}
