import type { Tenant } from '../memory/tenants.js';
import type { Failure } from '../model/decision.js';
import type { Read } from '../read/read.js';
import type { Counters } from './counters.js';

export function countHit(counters: Counters, tenant: Tenant, bytes: number, cost: number): void {
  counters.hitBytes += bytes;
  counters.costSaved += cost;
  tenant.hits++;
}

/** Books a finished read: with the counters, the audit and whoever listens. */
export function account(read: Read, failure: Failure['reason'] | undefined): void {
  const { core, parts, entry, hit, tenant } = read;
  const { counters, engine } = core;
  if (failure !== undefined) counters.errors++;
  if (failure === 'forbidden') counters.forbidden++;
  if (read.coalesced) counters.coalescedWaiters++;

  if (read.bypass !== undefined) counters.bypasses++;
  else if (hit !== undefined && entry !== undefined && tenant !== undefined && failure !== 'forbidden') {
    if (hit.outcome === 'fresh') counters.freshHits++;
    else {
      counters[hit.outcome === 'stale-if-error' ? 'staleIfErrorHits' : 'staleWhileRevalidateHits']++;
      engine.observer.staleAnswer(core.name, hit.outcome, read.now - entry.storedAt);
    }
    countHit(counters, tenant, entry.bytes, entry.cost);
    if (read.layer === 'redis') counters.sharedHits++;
    if (hit.outcome === 'fresh' && read.seams === undefined) core.audit?.hit(parts, read.context, entry);
  } else if (read.fill !== undefined) {
    counters.misses[read.missReason]++;
    read.fill.partition.tenant.misses++;
    if (entry !== undefined) counters.missBytes += entry.bytes;
    if (entry !== undefined && read.coalesced) counters.costSaved += entry.cost;
  }
  if (engine.observer.watched) engine.observer.publish(read, failure);
}
