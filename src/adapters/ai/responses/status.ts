// How a call says what happened to it: a `Cache-Status` response header (RFC 9211).
import type { Decision } from '../../../index.js';
import type { ModelBypassReason } from './options.js';

export const STATUS_HEADER = 'cache-status';

export const HIT = 'safehit; hit';
export const MISS = 'safehit; fwd=miss';
export const PARTIAL = 'safehit; fwd=partial';
export const COLLAPSED = `${MISS}; collapsed`;

export function bypassStatus(reason: ModelBypassReason): string {
  return `safehit; fwd=bypass; detail=${reason}`;
}

/** `declined` is the adapter's own reason for not storing, which the engine knows only as a refusal. */
export function decisionStatus(decision: Decision, declined: string | undefined): string {
  if (decision.outcome !== 'miss') return HIT;
  const status = decision.coalesced ? COLLAPSED : MISS;
  const refusal = declined ?? decision.notStored?.reason;
  return refusal === undefined ? `${status}; stored; detail=${decision.reason}` : `${status}; detail=${refusal}`;
}
