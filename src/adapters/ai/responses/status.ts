// How a call says what happened to it: a `Cache-Status` response header (RFC 9211).
import { cacheStatus } from '../../../core/port.js';
import type { Decision } from '../../../index.js';
import type { ModelBypassReason } from './options.js';

export const STATUS_HEADER = 'cache-status';

export const HIT = cacheStatus({ hit: true });
export const MISS = cacheStatus({ fwd: 'miss' });
export const PARTIAL = cacheStatus({ fwd: 'partial' });
export const COLLAPSED = cacheStatus({ fwd: 'miss', collapsed: true });

export function bypassStatus(reason: ModelBypassReason): string {
  return cacheStatus({ fwd: 'bypass', detail: reason });
}

/** `declined` is the adapter's own reason for not storing, which the engine knows only as a refusal. */
export function decisionStatus(decision: Decision, declined: string | undefined): string {
  if (decision.reason === 'disconnected') return cacheStatus({ hit: true, detail: decision.reason });
  if (decision.outcome !== 'miss') return HIT;
  const refusal = declined ?? decision.notStored?.reason;
  const detail = refusal ?? decision.reason;
  return cacheStatus({ fwd: 'miss', collapsed: decision.coalesced, stored: refusal === undefined, detail });
}
