// Whether a waiter may have the result of a load that another read started.
import type { Fill, FillResult } from '../load/fill.js';
import { loadStaleSince } from '../load/fills.js';
import type { Load } from '../load/load.js';
import type { Loaded } from '../load/seal.js';
import type { Freshness } from '../model/entry.js';
import { guard } from '../model/guard.js';
import { NEVER } from '../model/log.js';
import type { Read } from './read.js';

/** A load that has only just ended is as fresh as any, whatever its TTL. */
const JUST_LOADED: Freshness = { freshUntil: Infinity, staleWhileRevalidate: 0, staleIfError: 0, keepPrevious: 0 };

/**
 * A read that began before the load did could have made that very load itself. For one that began later, the result
 * is a hit like any other: an invalidation may have been confirmed in between, so the guard runs, with the final tags.
 * Its revisions were the load's when it joined, or the authority confirmed the load's after it began.
 */
export function mayTake(read: Read, fill: Fill, { entry, notStored }: Loaded): boolean {
  const early = read.ticket < fill.begun;
  const rules = read.seams?.freshness;
  if (early && rules === undefined) return true;
  // The shared tier knows of an invalidation that this process may not, or the origin may not have shown one yet.
  if (!early && (notStored?.reason === 'invalidated' || notStored?.reason === 'origin-lag')) return false;
  // Nobody has asked about the nested reads' revisions since this read began.
  if (entry.dependencies.length > 0 && read.ticket >= fill.confirming) return false;
  const now = read.core.engine.clock.now();
  const staleSince = early ? NEVER : read.core.staleSince(fill.partition, read.parts, entry);
  return passes(read, rules?.(entry, now) ?? JUST_LOADED, early, staleSince, now);
}

/** "Not found" is an answer too, and may be out of date like a value. An outage is the same for everyone. */
export function mayTakeFailure(read: Read, fill: Fill, { load, errorClass }: FillResult & { kind: 'failed' }): boolean {
  if (load === undefined || errorClass === 'transient' || fill.request === read) return true;
  if (read.revisions !== fill.revisions) return false;
  if (read.ticket < fill.begun) return true;
  const now = read.core.engine.clock.now();
  return load.dependencies.length === 0 && passes(read, JUST_LOADED, false, loadStaleSince(fill, load), now);
}

/** The same for what a loader publishes before its end. */
export function mayTakePartial(read: Read, load: Load): boolean {
  const { fill } = load;
  if (fill.request === read) return true;
  const { contract, engine } = read.core;
  // What can be checked only once the load has ended leaves a late waiter to wait for that.
  if (load.notes?.share === false || contract.authorize !== undefined || read.revisions !== fill.revisions)
    return false;
  const early = read.ticket < fill.begun;
  if (!early && (contract.originLag > 0 || load.dependencies.length > 0)) return false;
  return passes(read, JUST_LOADED, early, early ? NEVER : loadStaleSince(fill), engine.clock.now());
}

function passes(read: Read, freshness: Freshness, early: boolean, staleSince: number, now: number): boolean {
  const trust = early ? 'held' : read.core.engine.trust(now, 0);
  return guard(freshness, { now, revisionsMatch: true, staleSince, trust, originDown: false }).outcome === 'fresh';
}
