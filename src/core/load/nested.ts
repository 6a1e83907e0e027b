// A load knows what it read: what an outer load may read, and what it inherits from that.
import type { Entries } from '../entries.js';
import type { NotStoredReason } from '../model/decision.js';
import type { Entry } from '../model/entry.js';
import { SafehitError } from '../model/errors.js';
import type { Parts } from '../model/part.js';
import type { Outcome } from './commit.js';
import type { Awaitable, Load } from './load.js';

const MAX_NESTING = 1000;
const UNTRACKED = 'If that read does not shape the value, wrap it in untracked().';

/** The loads on whose behalf a read is made: one, or the members of one batch. */
export interface Outer {
  readonly loads: readonly Load[];
  /** `ctx.get`, which refuses what a plain `get` answers at the price of the outer value's entry. */
  readonly strict: boolean;
}

/** What a nested read came to. */
export interface Inner {
  readonly parts: Parts;
  readonly context: unknown;
  readonly bypass: string | undefined;
  readonly revisions: string | undefined;
  /** `undefined` if it failed. */
  readonly entry: Entry | undefined;
  readonly isStale: boolean;
  readonly outcome: Outcome | undefined;
}

/** Reasons that concern only the inner value's own keeping, or that the outer load will meet for itself. */
const HARMLESS = new Set<NotStoredReason | undefined>([
  undefined,
  'too-large',
  'not-admitted',
  'unsupported-value',
  'fenced',
  'invalidated',
  'expired',
]);

/** Whose entry `parts` names, if it is not the load's own tenant's or principal's. */
export function strangerIn(load: Load, inner: Entries, parts: Parts): string | undefined {
  const { schema } = inner.contract;
  const shared = Math.min(schema.scopeLength, load.entries.contract.schema.scopeLength);
  if (inner.engine !== load.entries.engine) return 'it belongs to another cache';
  // The same tenant may be a string in one definition and a number in another, as it may for invalidation.
  const field = schema.fields.find((_, i) => i < shared && String(parts[i]) !== String(load.request.parts[i]));
  return field && `it is another ${field.name}'s`;
}

/** Runs before a nested read, so that other waiters are gone before the loader can learn anything. */
export function enter({ loads, strict }: Outer, inner: Entries, parts: Parts): void {
  const [load] = loads;
  if (load.request.depth >= MAX_NESTING) {
    const message = `${inner.name}: nested reads go more than ${MAX_NESTING} deep, which is the limit; load several levels at once.`;
    throw new SafehitError('SAFEHIT_NESTED_TOO_DEEP', message);
  }
  const { schema, authorize } = inner.contract;
  const { scope, scopeLength } = load.entries.contract.schema;
  const problem =
    schema.scopeLength > scopeLength
      ? `a ${schema.scope} value would be shared in ${scope} scope; narrow the outer scope`
      : authorize !== undefined
        ? 'hits on the outer value would skip its authorize; read a definition without one, and authorize the outer'
        : strangerIn(load, inner, parts);
  if (problem === undefined) return;
  if (strict)
    throw new SafehitError('SAFEHIT_NESTED_SCOPE', `${load.entries.name} cannot read ${inner.name}: ${problem}.`);
  refuseAll(loads, false, `it read ${inner.name}, and ${problem}. ${UNTRACKED}`);
}

/** Runs after a nested read, also after a failure: a loader that catches it has still learnt something. */
export function inherit({ loads, strict }: Outer, entries: Entries, read: Inner): void {
  const { engine, contract, authority, name } = entries;
  const { parts, entry, revisions, outcome } = read;
  const { transparent } = contract.hooks;
  const inner = outcome === undefined || outcome.kind === 'again' ? undefined : outcome.load;
  const reason = outcome?.kind === 'loaded' ? outcome.notStored?.reason : undefined;
  // What went past a transparent definition's cache is as good as a call to the origin.
  if (transparent && (entry === undefined || read.bypass !== undefined || reason === 'declined')) return;

  const resource = entry === undefined ? entries.index.resourceTag(parts) : entries.resourceOf(parts, entry);
  engine.tagNames.remember(resource, () => entries.tagTexts(parts));
  const tags = [resource, ...entries.impliedTags(parts), ...((entry ?? inner)?.tags ?? [])];
  let dependencies = entry?.dependencies ?? [];
  if (revisions !== undefined)
    dependencies = [...dependencies, engine.authorities.dependency(authority, parts, revisions)];
  // A later hit asks these authorities with the context of its own read, which suits them only if this one was the outer's.
  if (!strict && (transparent || read.context === undefined)) {
    dependencies = dependencies.map((dependency) => engine.authorities.withoutContext(dependency));
  } else if (read.context !== loads[0].request.context && dependencies.some(({ contextless }) => !contextless)) {
    const cure = 'Pass ctx.context, or use ctx.get.';
    refuseAll(loads, false, `it read ${name} with a context that later checks of its revisions would lack. ${cure}`);
    dependencies = [];
  }

  for (const load of loads) {
    const inherited = load.inherit();
    inherited.addTags(tags);
    inherited.depend(dependencies);
    if (entry === undefined) load.nestedReadFailed();
    else if (!transparent) inherited.limit(entry);
  }
  if (read.bypass !== undefined) refuseAll(loads, false, strict ? undefined : `it bypassed ${name}. ${UNTRACKED}`);
  // These values are right only for whoever asked first.
  else if (reason === 'origin-lag' || inner?.shared === false) refuseAll(loads, false);
  else if (entry === undefined || read.isStale || !HARMLESS.has(reason)) refuseAll(loads, true);
}

function refuseAll(loads: readonly Load[], shared: boolean, detail?: string): void {
  const refusal = detail === undefined ? {} : { detail };
  for (const load of loads) load.refuse({ reason: 'nested-not-stored', ...refusal }, shared);
}

/**
 * Whether `flight` is waiting, however indirectly, for the call that is about to wait for it. A batch ends only as a
 * whole, so one can close a circle that its members alone would not, as when a row reads its parent.
 */
export function wouldDeadlock(flight: Awaitable, { loads }: Outer, name: string): boolean {
  const reachable = new Set([flight.call]);
  let hasBatch = false;
  for (const call of reachable) {
    hasBatch ||= call?.isBatch === true;
    for (const awaited of call?.awaited ?? []) reachable.add(awaited.call);
  }
  if (!reachable.has(loads[0].call)) return false;
  if (hasBatch) return true;
  throw new SafehitError(
    'SAFEHIT_NESTED_CYCLE',
    `${name}: its load waits for its own value; break the cycle of reads.`,
  );
}
