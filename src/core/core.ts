import type { Engine } from './engine.js';
import { INTERNAL } from './hooks.js';
import { Backoff } from './load/backoff.js';
import type { Fill } from './load/fill.js';
import { Fills } from './load/fills.js';
import { Gate } from './load/gate.js';
import { type Partition, Shelf } from './memory/shelf.js';
import { bookkeepingBytes } from './memory/weight.js';
import type { Entry, Freshness } from './model/entry.js';
import { SafehitError } from './model/errors.js';
import { NEVER } from './model/log.js';
import type { Parts } from './model/part.js';
import { checkTags, MAX_TAGS_PER_ENTRY, NO_TAGS, type TagId } from './model/tags.js';
import { invalidOption } from './model/units.js';
import { Audit } from './observe/audit.js';
import { Counters } from './observe/counters.js';
import type { Contract } from './options/contract.js';
import type { SharedKey, SharedTier } from './tier.js';

/** One definition's state, and what its contract makes of an identity or an entry. */
export class DefinitionCore {
  readonly name: string;
  readonly counters = new Counters();
  readonly shelf: Shelf;
  readonly fills: Fills;
  readonly gate: Gate;
  readonly backoff: Backoff | undefined;
  /** Holds back refreshes only, after failures of any class. */
  readonly refreshBackoff: Backoff | undefined;
  /** The process has been told that values of this definition cannot be kept. */
  warned = false;
  readonly audit: Audit | undefined;
  /** A hit needs no callback of the definition's. */
  readonly unconditional: boolean;
  readonly earlyRefresh: number;
  waiters = 0;

  constructor(
    readonly engine: Engine,
    readonly contract: Contract,
  ) {
    const { schema, seams, audit } = contract;
    this.name = schema.name;
    this.shelf = new Shelf(engine.memory, schema, this.counters, contract.size !== undefined, seams);
    this.fills = new Fills(this);
    this.gate = new Gate(contract.maxLoads, contract.maxQueue, schema.name);
    this.backoff = contract.backoff ? new Backoff(schema, engine.clock) : undefined;
    this.refreshBackoff = contract.backoff ? new Backoff(schema, engine.clock) : undefined;
    this.audit = audit === undefined || seams.comparable === false ? undefined : new Audit(this, audit);
    this.unconditional = !(contract.revisions || contract.authorize || contract.bypass || seams.verify);
    this.earlyRefresh = contract.earlyRefresh;
  }

  /** The tier that holds this definition's values, if any does. */
  get tier(): SharedTier | undefined {
    return this.contract.shared && this.engine.isOpen ? this.engine.tier : undefined;
  }

  sharedKey(parts: Parts): SharedKey {
    const { schema, values, originLag } = this.contract;
    const impliedTags = this.shelf.partition(parts).tags;
    return { identity: schema.identity(parts), impliedTags, mode: values, originLagMs: originLag };
  }

  /** The tags that follow from the identity, apart from the partition's and the resource's. */
  declaredTags(parts: Parts): readonly TagId[] {
    const { tags, schema } = this.contract;
    const { implied } = this.shelf;
    if (tags === undefined && !implied.hasOwn) return NO_TAGS;
    const declared = tags === undefined ? [] : tags(schema.args(parts));
    checkTags(declared, MAX_TAGS_PER_ENTRY, `${this.name}: tags`);
    return (implied.hasOwn ? declared.concat(implied.own(parts)) : declared).map(this.engine.tagId);
  }

  /** What the invalidation log says about an entry: `GONE`, `NEVER`, or since when it is stale. */
  staleSince(partition: Partition | undefined, parts: Parts, entry: Entry): number {
    const { log } = this.engine;
    if (entry.position === log.position) return NEVER;
    entry.resource ||= this.shelf.resourceTag(parts);
    const { tags } = partition ?? this.shelf.partition(parts);
    return log.entryStaleSince(tags, entry.resource, entry.tags, entry.position);
  }

  /** From when a hit starts a refresh. */
  refreshAt({ freshUntil, storedAt }: Freshness & Pick<Entry, 'storedAt'>): number {
    return freshUntil - Math.min(this.earlyRefresh, Math.max(0, freshUntil - storedAt) / 2);
  }

  handOut(entry: Entry): unknown {
    return entry.copy ? this.engine.values.handOut(entry.value) : entry.value;
  }

  weigh(entry: Entry, parts: Parts, valueBytes: number): number {
    const { size, schema, seams } = this.contract;
    const extra = seams.extraBytes === undefined ? 0 : seams.extraBytes(schema.args(parts));
    if (size === undefined || entry.kind === 'error') {
      return Math.ceil(valueBytes + extra) + bookkeepingBytes(entry, parts, schema.scopeLength);
    }
    const bytes = size(this.handOut(entry));
    if (Number.isFinite(bytes) && bytes >= 0) return Math.max(1, Math.ceil(bytes + extra));
    throw new SafehitError('SAFEHIT_INVALID_RESULT', `${this.name}: size must return a number of bytes from 0 up.`);
  }

  /** Copies an entry from the shared tier into memory, with the age that it has. */
  adopt(partition: Partition, parts: Parts, entry: Entry): void {
    const { engine, shelf } = this;
    if (!engine.hasMemory) return;
    const now = engine.clock.now();
    if (now >= engine.trustedUntil) return;
    const hash = shelf.hash(partition, parts);
    engine.memory.policy.miss(hash);
    engine.memory.put(partition, parts, hash, { ...entry, bytes: this.weigh(entry, parts, entry.bytes) }, now);
  }

  /** Every call of `load` or `loadMany` passes through here. */
  callOrigin(fill: Fill, load: () => unknown): unknown {
    const { probes } = this.engine.observer;
    this.counters.originCalls++;
    if (probes.length === 0) return load();
    const call = { definition: this.name, background: fill.background };
    return probes.reduce((inner, probe) => () => (probe.aroundLoad ? probe.aroundLoad(call, inner) : inner()), load)();
  }
}

/** The state behind a definition, for safehit's own adapters and tools. */
export function coreOf(definition: unknown, where: string): DefinitionCore {
  const core = (definition as { [INTERNAL]?: DefinitionCore } | undefined)?.[INTERNAL];
  if (core?.contract === undefined) throw invalidOption(`${where}: the definition`, 'the result of cache.define()');
  return core;
}
