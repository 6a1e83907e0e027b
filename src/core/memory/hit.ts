import type { SuspensionClock } from '../clock.js';
import { ignore } from '../maybe.js';
import { canonical } from '../model/canonical.js';
import { isBeyondLeases } from '../model/entry.js';
import { type InvalidationLog, NEVER } from '../model/log.js';
import { isEncoded, MAX_KEY_LENGTH, type Parts } from '../model/part.js';
import type { Args } from '../model/schema.js';
import type { Counters } from '../observe/stats.js';
import type { Contract } from '../options/contract.js';
import { detached } from '../scope.js';
import type { Values } from '../values/values.js';
import type { Index, Partition } from './definition-index.js';
import type { Memory } from './memory.js';
import { Column, type Prepared, type Slots, type Traits } from './slots.js';

/** What the callbacks answered before the hit path gave up, so that the read does not ask them twice. */
export class Asked {
  constructor(
    /** A throw is a rejected promise. */
    readonly revisions: unknown,
    /** What `authorize` said of the stored `value`. */
    readonly authorized?: { readonly value: unknown; readonly verdict: unknown },
  ) {
    // The read may never get to look at them.
    for (const answer of [revisions, authorized?.verdict]) if (answer instanceof Promise) answer.catch(ignore);
  }
}

interface Host {
  readonly memory: Memory;
  readonly log: InvalidationLog;
  readonly clock: SuspensionClock;
  readonly values: Values;
  readonly trustedUntil: number;
}

/**
 * The guard's one shortcut, for its one case in which nothing is in question: the entry is within its TTL, no
 * invalidation covers it, the lease holds, and the callbacks agree at once. It decides nothing else. A property test
 * holds it to `mayServe`.
 */
export class HitPath {
  private readonly slots: Slots<Partition>;
  private readonly counters: Counters;
  private readonly earlyRefresh: number;
  private readonly hasCallbacks: boolean;

  constructor(
    private readonly host: Host,
    private readonly index: Index,
    private readonly contract: Contract,
  ) {
    this.slots = host.memory.slots;
    this.counters = index.counters;
    this.earlyRefresh = contract.earlyRefresh;
    this.hasCallbacks = contract.revisions !== undefined || contract.authorize !== undefined;
  }

  /** The value, or with `promised` a promise of it; else `undefined` or an `Asked`. */
  serve(parts: Parts, context: unknown, promised: boolean): unknown {
    const { host, index, slots, counters } = this;
    const partition = index.existing(parts);
    if (partition === undefined) return undefined;
    const slot = index.trie.find(partition.root, parts);
    if (slot === undefined) return undefined;

    // Read before the clock, whose instruction would keep the processor from fetching them meanwhile.
    const { numbers } = slots;
    const row = slot * Column.COUNT;
    const prepared = slots.prepared[slot];
    const until = Math.min(host.trustedUntil, numbers[row + Column.FRESH_UNTIL] - this.earlyRefresh);
    if (numbers[row + Column.POSITION] !== host.log.position && host.memory.staleSince(slot, partition) !== NEVER)
      return undefined;
    if (!host.clock.isWellBefore(until)) return undefined;

    let answer: unknown;
    if (prepared !== undefined && !this.hasCallbacks) answer = promised ? prepared.promise : prepared.value;
    else {
      answer = this.answer(slot, prepared, parts, context, promised);
      if (answer === undefined || answer instanceof Asked) return answer;
    }
    host.memory.touchSlot(slot);
    counters.hit(numbers[row + Column.BYTES], numbers[row + Column.COST]);
    counters.freshHits++;
    partition.tenant.hits++;
    return answer;
  }

  private answer(
    slot: number,
    prepared: Prepared | undefined,
    parts: Parts,
    context: unknown,
    promised: boolean,
  ): unknown {
    const { slots, contract } = this;
    const { revisions, authorize, schema } = contract;
    const traits = prepared === undefined ? (slots.traits[slot] as Traits) : undefined;
    const stored = prepared === undefined ? slots.values[slot] : prepared.value;
    if (traits && (stored === undefined || traits.kind === 'error' || traits.dependencies.length > 0)) return undefined;
    if (traits && isBeyondLeases(traits)) return undefined;
    const value = traits?.copy ? this.host.values.handOut(stored) : stored;
    const { changes } = slots;

    let current: unknown;
    if (revisions !== undefined) {
      try {
        current = revisions(prepared?.args ?? schema.frozenArgs(parts), context);
      } catch (error) {
        current = Promise.reject(error);
      }
      const isSame =
        slots.changes === changes && (isListed(current, prepared?.revisions) || spells(current, slots.traits[slot]));
      if (!isSame) return new Asked(current);
    }
    if (authorize !== undefined) {
      let verdict: unknown;
      try {
        verdict = authorize(prepared?.args ?? schema.frozenArgs(parts), value, context);
      } catch (error) {
        verdict = Promise.reject(error);
      }
      // A callback may have used the cache, and the entry may have left its slot.
      if (verdict !== true || slots.changes !== changes) return new Asked(current, { value: stored, verdict });
    }
    if (prepared !== undefined) return promised ? prepared.promise : value;
    if (value === stored && slots.deservesPreparing(slot)) this.prepare(slot, parts, value, current);
    return promised ? Promise.resolve(value) : value;
  }

  private prepare(slot: number, parts: Parts, value: unknown, current: unknown): void {
    // An object in a key field is copied for each call.
    const args =
      this.hasCallbacks && !parts.some(isEncoded)
        ? this.contract.schema.frozenArgs(this.index.partsAt(slot))
        : undefined;
    const promise = detached(() => Promise.resolve(value));
    this.slots.prepare(slot, { promise, value, args, revisions: listOf(current) });
  }
}

function spells(current: unknown, traits: Traits | undefined): boolean {
  try {
    return current !== undefined && canonical(current, MAX_KEY_LENGTH) === traits?.revisions;
  } catch {
    return false;
  }
}

/** A primitive as it is, and a record of primitives as its names and values in turn. Else `undefined`. */
function listOf(revisions: unknown): unknown {
  if (!isObject(revisions)) return revisions;
  const list = revisions.constructor === Object ? Object.entries(revisions).flat() : undefined;
  return list?.some(isObject) ? undefined : list;
}

/** Compares without making text. It may say no to revisions that are the same. */
function isListed(current: unknown, list: unknown): boolean {
  if (!isObject(current)) return list !== undefined && Object.is(current, list);
  if (!Array.isArray(list) || current.constructor !== Object) return false;
  let at = 0;
  for (const name in current) if (name !== list[at++] || !Object.is((current as Args)[name], list[at++])) return false;
  return at === list.length;
}

function isObject(value: unknown): value is object {
  return typeof value === 'object' && value !== null;
}
