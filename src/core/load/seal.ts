import type { DefinitionCore } from '../core.js';
import { ignore, toMaybe } from '../maybe.js';
import type { Evidence } from '../model/decision.js';
import { deadAt, type Entry } from '../model/entry.js';
import { SafehitError } from '../model/errors.js';
import { GONE, NEVER } from '../model/log.js';
import type { Parts } from '../model/part.js';
import { MAX_TAGS_PER_ENTRY } from '../model/tags.js';
import type { Load, Notes } from './load.js';

/** A load's value with its evidence. */
export interface Loaded {
  readonly kind: 'loaded';
  readonly entry: Entry;
  readonly loadMs: number;
  notStored: Evidence['notStored'];
  /** Whether waiters besides the first may have it. An `unprotected` value is the loader's own mutable object. */
  share: 'all' | 'declined' | 'unprotected';
}

/** Turns what a loader returned into an entry, and says if anything about the value itself forbids storing it. */
export function sealValue(load: Load, value: unknown, now: number): Loaded {
  const { core, request, mode } = load.fill;
  const { contract, engine } = core;
  const absent = value === null || value === undefined;
  const valid = absent || isValid(load, value);
  const loaded = seal(load, absent ? 'absent' : 'value', value, absent ? contract.negativeTtl : contract.ttl, now);
  const { entry } = loaded;
  if (!valid) loaded.notStored = { reason: 'invalid' };
  if (mode === 'bypass') return loaded;

  if (contract.values === 'reference' && contract.size !== undefined) {
    entry.bytes = core.weigh(entry, request.parts, 0);
    return loaded;
  }
  const kept = engine.values.keep(value, contract.values);
  if (kept.ok) {
    entry.value = kept.value;
    entry.copy = kept.copy;
    entry.bytes = core.weigh(entry, request.parts, kept.bytes);
  } else {
    const detail = withoutKeyFields(kept.detail, request.parts);
    loaded.notStored = { reason: 'unsupported-value', detail };
    // Otherwise the only sign would be a cache that never hits.
    if (!core.warned)
      process.emitWarning(`${core.name} is not cached: ${detail}`, { code: 'SAFEHIT_UNSUPPORTED_VALUE' });
    core.warned = true;
    if (loaded.share === 'all') loaded.share = 'unprotected';
  }
  return loaded;
}

function isValid({ fill }: Load, value: NonNullable<unknown>): boolean {
  const { validate, schema } = fill.core.contract;
  if (validate === undefined) return true;
  const verdict = toMaybe(validate(value, schema.args(fill.request.parts)));
  if (!(verdict instanceof Promise)) return verdict === true;
  verdict.catch(ignore);
  throw new SafehitError(
    'SAFEHIT_INVALID_RESULT',
    `${schema.name}: validate must not be async; await such a check in load.`,
  );
}

/** A value may use a key field as the name of a member. */
function withoutKeyFields(path: string, parts: Parts): string {
  return path.replace(/\.([\w$]+)/g, (step, name: string) => (parts.includes(name) ? '[*]' : step));
}

/** An error's class would not survive another process, so its entry is local. */
export function sealError(load: Load, error: unknown, ttl: number, now: number): Loaded {
  const { core, request } = load.fill;
  const loaded = seal(load, 'error', error, ttl, now);
  loaded.entry.local = true;
  loaded.entry.bytes = core.weigh(loaded.entry, request.parts, ERROR_BYTES);
  return loaded;
}

/** Mostly its stack. */
const ERROR_BYTES = 2048;

function seal(load: Load, kind: Entry['kind'], value: unknown, defaultTtl: number, now: number): Loaded {
  const { notes, fill } = load;
  const { contract, engine } = fill.core;
  const ttl = kind === 'error' ? defaultTtl : (notes?.freshness.ttl ?? defaultTtl);
  const loadMs = now - load.startedAt;
  const entry: Entry = {
    kind,
    value,
    copy: false,
    storedAt: now,
    freshUntil: now + (contract.jitter === 0 ? ttl : ttl * (1 - contract.jitter * engine.clock.random())),
    staleWhileRevalidate: kind === 'value' ? contract.staleWhileRevalidate : 0,
    staleIfError: kind === 'value' ? contract.staleIfError : 0,
    keepPrevious: kind === 'value' ? contract.keepPrevious : 0,
    position: load.position,
    resource: fill.resource,
    tags: load.tags,
    revisions: fill.revisions,
    dependencies: load.dependencies,
    bytes: 0,
    cost: notes?.cost ?? loadMs,
    local: !contract.shared,
  };
  const loaded: Loaded = { kind: 'loaded', entry, loadMs, notStored: undefined, share: 'all' };
  if (notes !== undefined) applyNotes(loaded, notes);
  if (deadAt(entry) <= now) loaded.notStored ??= { reason: 'expired' };
  return loaded;
}

function applyNotes(loaded: Loaded, notes: Notes): void {
  const { entry } = loaded;
  const windows = entry.kind === 'error' ? {} : notes.freshness;
  entry.freshUntil = Math.min(entry.freshUntil, notes.freshUntil);
  entry.staleWhileRevalidate = Math.min(
    windows.staleWhileRevalidate ?? entry.staleWhileRevalidate,
    notes.staleWhileRevalidate,
  );
  entry.staleIfError = Math.min(windows.staleIfError ?? entry.staleIfError, notes.staleIfError);
  entry.keepPrevious = windows.keepPrevious ?? entry.keepPrevious;
  entry.local ||= notes.local;
  if (notes.refusal !== undefined) loaded.notStored = { reason: notes.refusal };
  else if (entry.tags.length > MAX_ALL_TAGS) loaded.notStored = { reason: 'too-many-tags' };
  if (!notes.share) loaded.share = 'declined';
}

/** Declared, added and inherited together. */
const MAX_ALL_TAGS = 4 * MAX_TAGS_PER_ENTRY;

/** What happened around the load that forbids storing its entry, if anything did. */
export function overtaken(core: DefinitionCore, load: Load, entry: Entry, now: number): Evidence['notStored'] {
  const { engine, contract } = core;
  const { partition, request } = load.fill;
  if (core.staleSince(partition, request.parts, entry) === GONE) return { reason: 'invalidated' };
  if (contract.originLag > 0) {
    const position = engine.log.positionAt(load.startedAt - contract.originLag);
    if (core.staleSince(partition, request.parts, { ...entry, position }) !== NEVER) return { reason: 'origin-lag' };
  }
  return engine.hasMemory && now >= engine.trustedUntil ? { reason: 'lease-lapsed' } : undefined;
}
