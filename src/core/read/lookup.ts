// The first half of a read: the authority, memory, the guard, the shared tier, the guard.

import { askRevisions, dependenciesHold } from '../load/revisions.js';
import { andThen, type Maybe } from '../maybe.js';
import type { MissReason, Verdict } from '../model/decision.js';
import type { Entry } from '../model/entry.js';
import { guard, type Trust } from '../model/guard.js';
import type { Read } from './read.js';

/** Whether something stored may be served. If so it is on `read.entry`; either way the evidence is on the read. */
export function lookUp(read: Read): Maybe<boolean> {
  const { core } = read;
  const catchingUp = read.purpose === 'peek' ? undefined : core.engine.catchUp();
  if (catchingUp === undefined && core.contract.revisions === undefined) return inMemory(read);
  return andThen(catchingUp, () => {
    read.stage = 'revisions';
    return andThen(askRevisions(core, read.parts, read.context), (revisions) => {
      read.revisions = revisions;
      return inMemory(read);
    });
  });
}

function inMemory(read: Read): Maybe<boolean> {
  const { engine, shelf } = read.core;
  read.previous = undefined;
  const partition = shelf.existing(read.parts);
  const slot = partition && shelf.trie.find(partition.root, read.parts);
  if (partition === undefined || slot === undefined) return inSharedTier(read);
  const entry = engine.memory.entryAt(slot);
  return andThen(judge(read, entry, undefined), (verdict) => {
    if (!accept(read, entry, verdict, 'memory')) return inSharedTier(read);
    read.tenant = partition.tenant;
    const page = engine.memory.slots.page(slot);
    // While the authority was being asked, the entry may have left its slot.
    if (read.purpose !== 'explain' && page.partition(slot) === partition) engine.memory.touch(page, slot);
    return true;
  });
}

function inSharedTier(read: Read): Maybe<boolean> {
  const { core, parts } = read;
  const { tier } = core;
  read.sighted = undefined;
  if (tier === undefined || read.purpose === 'peek') return false;
  // Whoever is waiting for this identity has just looked.
  if (read.purpose === 'get' && !read.originDown && core.fills.find(parts)?.waiters) return false;
  return tier.read(core.sharedKey(parts)).then((sighted) => {
    read.sighted = sighted;
    if (!sighted.found) {
      if (sighted.reason !== 'cold')
        miss(read, sighted.reason === 'unavailable' ? 'store-unavailable' : sighted.reason);
      return false;
    }
    const { entry } = sighted;
    // The tier vouches for the entry as of a moment after this read began, with or without a lease.
    return andThen(judge(read, entry, 'held'), (verdict) => {
      if (!accept(read, entry, verdict, 'redis')) return false;
      const partition = core.shelf.partition(parts);
      read.tenant = partition.tenant;
      if (read.purpose === 'get') core.adopt(partition, parts, entry);
      return true;
    });
  });
}

/** Runs the whole guard on a stored entry, now. */
function judge(read: Read, entry: Entry, vouched: Trust | undefined): Maybe<Verdict> {
  const { core } = read;
  if (core.contract.seams.verify?.(entry.value) === false) return { outcome: 'miss', reason: 'corrupt' };
  const sameRevisions = entry.revisions === read.revisions;
  if (!sameRevisions || entry.dependencies.length === 0) return decide(read, entry, sameRevisions, vouched);
  read.stage = 'revisions';
  const held = dependenciesHold(core.engine.definitions, entry.dependencies, read.context);
  return andThen(held, (revisionsMatch) => decide(read, entry, revisionsMatch, vouched));
}

function decide(read: Read, entry: Entry, revisionsMatch: boolean, vouched: Trust | undefined): Verdict {
  const { core, parts, seams, originDown } = read;
  const now = core.engine.clock.now();
  read.now = now;
  // An outer value cannot say that a part of it is stale or unconfirmed, so a nested read takes neither.
  const nested = read.depth > 0;
  const verdict = guard(seams?.freshness?.(entry, now) ?? entry, {
    now,
    revisionsMatch,
    staleSince: core.staleSince(undefined, parts, entry),
    trust: vouched ?? core.engine.trust(now, nested ? 0 : core.contract.serveDisconnected),
    originDown,
  });
  return nested && verdict.outcome !== 'fresh' && verdict.outcome !== 'miss' ? EXPIRED : verdict;
}

const EXPIRED: Verdict = { outcome: 'miss', reason: 'expired' };

function accept(read: Read, entry: Entry, verdict: Verdict, layer: 'memory' | 'redis'): boolean {
  if (verdict.outcome === 'miss') {
    miss(read, verdict.reason);
    read.refused = entry;
    // The loader is shown it only if no hard invalidation covers it.
    const outlived = verdict.reason === 'expired' || verdict.reason === 'invalidated';
    if (outlived && entry.storedAt >= (read.previous?.storedAt ?? -Infinity)) read.previous = entry;
    return false;
  }
  read.entry = entry;
  read.previous = verdict.reason === 'disconnected' ? undefined : entry;
  read.hit = verdict;
  read.layer = layer;
  return true;
}

/** The first thing found wrong is the reason. */
function miss(read: Read, reason: MissReason): void {
  if (read.missReason === 'cold') read.missReason = reason;
}
