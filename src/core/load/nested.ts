import { coreOf, type DefinitionCore } from '../core.js';
import type { NotStoredReason } from '../model/decision.js';
import { SafehitError } from '../model/errors.js';
import type { Parts } from '../model/part.js';
import type { Args } from '../model/schema.js';
import { Read } from '../read/read.js';
import type { Fill } from './fill.js';
import type { Load, Notes } from './load.js';

const MAX_NESTING = 64;

/** Reasons that concern only the inner value's own keeping, or that the outer load will meet for itself. */
const HARMLESS = new Set<NotStoredReason>([
  'too-large',
  'not-admitted',
  'unsupported-value',
  'fenced',
  'invalidated',
  'expired',
]);

/** `ctx.get`: reads another definition on behalf of `loads`, which are one load or the members of one batch. */
export async function readNested(loads: readonly Load[], definition: unknown, args: unknown): Promise<unknown> {
  const { fill } = loads[0];
  const core = coreOf(definition, 'ctx.get');
  const parts = core.contract.schema.read(args as Args);
  core.contract.schema.check(parts);
  checkNesting(fill, core, parts);

  const { context } = fill.request;
  const { signal } = loads[0];
  const { passage } = fill;
  const read = new Read(core, parts, { context, signal, bypass: fill.mode === 'bypass' }, loads);
  passage?.nest(1);
  try {
    return await read.run();
  } finally {
    passage?.nest(-1);
    // Also after a failure: a loader that catches it has still learnt something about the inner value.
    for (const load of loads) inherit(load.note(), read);
  }
}

function checkNesting(outer: Fill, inner: DefinitionCore, parts: Parts): void {
  const refuse = (problem: string): SafehitError =>
    new SafehitError('SAFEHIT_NESTED_SCOPE', `${outer.core.name} cannot read ${inner.name}: ${problem}.`);
  const from = outer.core.contract;
  const { schema, authorize } = inner.contract;
  if (inner.engine !== outer.core.engine) throw refuse('it belongs to another cache');
  if (schema.scopeLength > from.schema.scopeLength) {
    throw refuse(`a ${schema.scope} value would be shared in ${from.schema.scope} scope; narrow the outer scope`);
  }
  for (let i = 0; i < schema.scopeLength; i++) {
    // The same tenant may be a string in one definition and a number in another, as it may for invalidation.
    if (String(parts[i]) !== String(outer.request.parts[i])) throw refuse(`it is another ${schema.fields[i].name}'s`);
  }
  if (authorize !== undefined) {
    throw refuse(
      'hits on the outer value would skip its authorize; read a definition without one, and authorize the outer',
    );
  }
  if (outer.request.depth >= MAX_NESTING) throw cycle(inner, `nested reads go more than ${MAX_NESTING} deep`);
}

/** Throws if `fill` is waiting, however indirectly, for one of the `loads` that are about to wait for it. */
export function checkNoCycle(fill: Fill, loads: readonly Load[]): void {
  const reachable = new Set([fill]);
  for (const next of reachable) {
    // A member of a batch ends only when the whole call does.
    for (const load of next.load?.call?.loads ?? [next.load]) {
      if (load !== undefined && loads.includes(load)) throw cycle(fill.core, 'its load waits for its own value');
      for (const awaited of load?.awaiting?.values() ?? []) reachable.add(awaited);
    }
  }
}

function cycle(core: DefinitionCore, problem: string): SafehitError {
  return new SafehitError('SAFEHIT_NESTED_CYCLE', `${core.name}: ${problem}; break the cycle of ctx.get calls.`);
}

function inherit(notes: Notes, read: Read): void {
  const { core, parts, entry, revisions, result } = read;
  const { shelf, contract } = core;
  for (const tag of shelf.partition(parts).tags) notes.tags.add(tag);
  notes.tags.add(entry?.resource || shelf.resourceTag(parts));
  notes.local ||= !contract.shared;
  if (revisions !== undefined)
    notes.depend({ definition: core.name, identity: contract.schema.identity(parts), revisions });

  const notStored = result?.kind === 'loaded' ? result.notStored?.reason : undefined;
  if (entry === undefined || read.bypass !== undefined || (notStored !== undefined && !HARMLESS.has(notStored))) {
    notes.refusal ??= 'nested-not-stored';
  }
  // These values are right only for whoever asked first.
  if (
    read.bypass !== undefined ||
    notStored === 'origin-lag' ||
    (result?.kind === 'loaded' && result.share === 'declined')
  ) {
    notes.share = false;
  }
  if (entry === undefined) {
    notes.nestedFailure = true;
    if (result?.kind === 'failed') for (const tag of result.load?.tags ?? []) notes.tags.add(tag);
    return;
  }
  notes.inherit(entry);
  notes.freshUntil = Math.min(notes.freshUntil, entry.freshUntil);
  notes.staleWhileRevalidate = Math.min(notes.staleWhileRevalidate, entry.staleWhileRevalidate);
  notes.staleIfError = Math.min(notes.staleIfError, entry.staleIfError);
}
