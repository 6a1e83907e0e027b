// How a load ends: the fence, the last look at the authority, and the store.

import { andThen, type Maybe } from '../maybe.js';
import type { NotStoredReason } from '../model/decision.js';
import { classify } from '../model/error-class.js';
import type { Fill } from './fill.js';
import type { Load } from './load.js';
import { askRevisions, dependenciesHold } from './revisions.js';
import { type Loaded, overtaken, sealError, sealValue } from './seal.js';

/** The load saw a newer value that cannot be kept, so the stored one is known to be out of date. */
const OUTDATES = new Set<NotStoredReason>([
  'declined',
  'unsupported-value',
  'too-many-tags',
  'nested-not-stored',
  'expired',
  'origin-lag',
]);

export function settleValue(load: Load, value: unknown): void {
  const { fill } = load;
  const { core } = fill;
  if (fill.load !== load) {
    core.counters.fencedFills++;
    return;
  }
  const now = core.engine.clock.now();
  if (load.leads) core.counters.originMs += now - load.startedAt;
  core.backoff?.succeeded(fill.request.parts, fill.hash);
  core.refreshBackoff?.succeeded(fill.request.parts, fill.hash);
  try {
    confirm(load, sealValue(load, value, now));
  } catch (error) {
    failClosed(fill, error);
  }
}

/** `load` is `undefined` when the fill never reached the origin. */
export function settleFailure(fill: Fill, load: Load | undefined, error: unknown): void {
  if (fill.finished || fill.load !== load) return;
  const { core, request } = fill;
  const { contract, counters, engine } = core;
  const errorClass = classify(error, contract.isTransient);
  const failed = { kind: 'failed', error, errorClass, load } as const;
  counters.failedFills++;
  try {
    if (load !== undefined && fill.mode !== 'bypass') {
      const now = engine.clock.now();
      if (load.leads) {
        counters.originMs += now - load.startedAt;
        if (errorClass === 'transient' && isOriginsFault(load, error))
          core.backoff?.failed(request.parts, fill.hash, error);
      }
      const stable = errorClass === 'transient' ? undefined : contract.stableErrors.find(({ match }) => match(error));
      if (stable !== undefined) {
        confirm(load, sealError(load, error, stable.ttl, now));
        return;
      }
    }
  } catch {
    // A `match` that throws says that the error is not of its class; the caller still gets the origin's error.
  }
  if (errorClass !== 'refused' || fill.mode !== 'cached') {
    fill.finish(failed);
    return;
  }
  fill.stopLoading();
  andThen(dropStored(fill), () => fill.finish(failed));
}

function isOriginsFault(load: Load, error: unknown): boolean {
  return !load.notes?.nestedFailure && (error as { code?: unknown } | undefined)?.code !== 'SAFEHIT_OVERLOADED';
}

/** An error of ours or of a callback other than `load`. It never allows a stale answer. */
function failClosed(fill: Fill, error: unknown): void {
  fill.core.counters.failedFills++;
  fill.finish({ kind: 'failed', error, errorClass: 'unknown', load: fill.load });
}

/** Asks the authority again. If it has moved, nobody can say which revision the value belongs to. */
function confirm(load: Load, loaded: Loaded): void {
  const { fill } = load;
  const { core, request } = fill;
  const { dependencies, storedAt } = loaded.entry;
  if (fill.mode === 'bypass' || (fill.revisions === undefined && dependencies.length === 0)) {
    conclude(load, loaded, storedAt);
    return;
  }
  fill.confirming = ++core.engine.sequence;
  const ask = async (): Promise<void> => {
    const held =
      (await askRevisions(core, request.parts, request.context)) === fill.revisions &&
      (await dependenciesHold(core.engine.definitions, dependencies, request.context));
    if (fill.load !== load) core.counters.fencedFills++;
    else if (held) conclude(load, loaded, core.engine.clock.now());
    else {
      core.counters.rejectedFills++;
      fill.finish({ kind: 'again', because: 'revision-moved' });
    }
  };
  ask().catch((error: unknown) => fill.load === load && failClosed(fill, error));
}

function conclude(load: Load, loaded: Loaded, now: number): void {
  const { fill } = load;
  fill.stopLoading();
  const stored = fill.mode === 'cached' ? store(load, loaded, now) : undefined;
  if (stored === undefined) fill.finish(loaded);
  else
    stored.then(
      () => fill.finish(loaded),
      (error: unknown) => failClosed(fill, error),
    );
}

function store(load: Load, loaded: Loaded, now: number): Maybe<void> {
  const { fill } = load;
  const { core, request } = fill;
  const { entry } = loaded;
  const objection = overtaken(core, load, entry, now) ?? (fill.superseded ? { reason: 'fenced' as const } : undefined);
  // The first of these two tells a late waiter that the value may be old, so it must not be hidden by another reason.
  loaded.notStored = objection?.reason === 'origin-lag' ? objection : (loaded.notStored ?? objection);
  if (loaded.notStored !== undefined) {
    const { reason } = loaded.notStored;
    countRefusal(fill, reason);
    return OUTDATES.has(reason) && !fill.superseded ? dropStored(fill) : undefined;
  }
  const lease = entry.local ? undefined : core.fills.takeLease(fill);
  if (lease === undefined) {
    keepInMemory(fill, loaded, now);
    return fill.releaseLease(true);
  }
  entry.resource ||= core.shelf.resourceTag(request.parts);
  return lease.store(entry).then((answer) => {
    const later = core.engine.clock.now();
    const refused = answer === 'fenced' || answer === 'invalidated' ? { reason: answer } : undefined;
    loaded.notStored =
      refused ?? overtaken(core, load, entry, later) ?? (fill.superseded ? { reason: 'fenced' } : undefined);
    if (loaded.notStored !== undefined) countRefusal(fill, loaded.notStored.reason);
    else if (!fill.finished) keepInMemory(fill, loaded, later);
  });
}

function keepInMemory({ core, partition, request, hash }: Fill, loaded: Loaded, now: number): void {
  const { engine } = core;
  const reason = engine.hasMemory ? engine.memory.put(partition, request.parts, hash, loaded.entry, now) : undefined;
  if (reason !== undefined) loaded.notStored = { reason };
}

function dropStored(fill: Fill): Maybe<void> {
  fill.core.engine.memory.drop(fill.core.shelf, fill.request.parts);
  return fill.releaseLease(true);
}

function countRefusal({ core }: Fill, reason: NotStoredReason): void {
  if (reason === 'fenced') core.counters.fencedFills++;
  else if (reason !== 'declined' && reason !== 'expired') core.counters.rejectedFills++;
}
