import type { SuspensionClock } from '../clock.js';
import { ignore } from '../maybe.js';
import { type InvalidationLog, NEVER } from '../model/log.js';
import type { Parts } from '../model/part.js';
import type { Args } from '../model/schema.js';
import type { Contract } from '../options/contract.js';
import { detached } from '../scope.js';
import type { Values } from '../values/values.js';
import type { Index } from './definition-index.js';
import type { Memory } from './memory.js';
import { Column, type Traits } from './slots.js';

/** Keeping a promise pays only for an entry that is hit again and again. */
const HITS_BEFORE_PROMISE = 4;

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
  private readonly hasCallbacks: boolean;

  constructor(
    private readonly host: Host,
    private readonly index: Index,
    private readonly contract: Contract,
  ) {
    this.hasCallbacks = contract.revisions !== undefined || contract.authorize !== undefined;
  }

  /** The value, or with `promised` a promise of it; else `undefined` or an `Asked`. */
  serve(parts: Parts, context: unknown, promised: boolean): unknown {
    const { host, index } = this;
    const partition = index.existing(parts);
    if (partition === undefined) return undefined;
    const slot = index.trie.find(partition.root, parts);
    if (slot === undefined) return undefined;

    const { memory } = host;
    const { slots } = memory;
    const { numbers } = slots;
    const row = slot * Column.COUNT;
    const now = host.clock.upperBound();
    if (now >= host.trustedUntil) return undefined;
    if (now + this.contract.earlyRefresh >= numbers[row + Column.FRESH_UNTIL]) return undefined;
    if (numbers[row + Column.POSITION] !== host.log.position && memory.staleSince(slot, partition) !== NEVER)
      return undefined;

    const { hasCallbacks } = this;
    const bytes = numbers[row + Column.BYTES];
    const cost = numbers[row + Column.COST];
    const kept = slots.promises[slot];
    let answer: unknown = kept;
    if (kept === undefined || !promised || hasCallbacks) {
      const stored = slots.values[slot];
      const traits = slots.traits[slot] as Traits;
      if (kept === undefined && (stored === undefined || traits.kind === 'error' || traits.dependencies.length > 0))
        return undefined;
      const copy = kept === undefined && traits.copy;
      const value = copy ? host.values.handOut(stored) : stored;
      if (hasCallbacks) {
        const asked = this.ask(parts, context, traits, stored, value);
        if (asked !== undefined) return asked;
        // A callback may have used the cache, and the entry may have left its slot.
        if (slots.values[slot] !== stored || slots.traits[slot] !== traits) return undefined;
      }
      if (!promised) answer = value;
      else if (kept === undefined) answer = copy ? Promise.resolve(value) : this.promise(slot, value);
    }
    memory.touchSlot(slot);
    index.counters.hit(bytes, cost);
    index.counters.freshHits++;
    partition.tenant.hits++;
    return answer;
  }

  private promise(slot: number, value: unknown): Promise<unknown> {
    const { slots } = this.host.memory;
    if (slots.get(slot, Column.HITS) < HITS_BEFORE_PROMISE) return Promise.resolve(value);
    return slots.keepPromise(
      slot,
      detached(() => Promise.resolve(value)),
    );
  }

  /** `undefined` if both callbacks agree. */
  private ask(parts: Parts, context: unknown, traits: Traits, stored: unknown, value: unknown): Asked | undefined {
    const { revisions, authorize, schema } = this.contract;
    let current: unknown;
    if (revisions !== undefined) {
      try {
        current = revisions(schema.args(parts), context);
      } catch (error) {
        current = Promise.reject(error);
      }
      // A forgotten `return` is reported by the read, which has to ask for itself.
      if (!isSame(current, traits.revision)) return new Asked(current);
    }
    if (authorize === undefined) return undefined;
    let verdict: unknown;
    try {
      verdict = authorize(schema.args(parts), value, context);
    } catch (error) {
      verdict = Promise.reject(error);
    }
    return verdict === true ? undefined : new Asked(current, { value: stored, verdict });
  }
}

/** Whether two revisions would have the same canonical text. It may say no when they would, as for nested ones. */
function isSame(current: unknown, stored: unknown): boolean {
  if (typeof current !== 'object' || current === null) return Object.is(current, stored);
  if (typeof stored !== 'object' || stored === null) return false;
  if (Object.getPrototypeOf(current) !== Object.prototype || Object.getPrototypeOf(stored) !== Object.prototype)
    return false;
  let members = 0;
  for (const name in current) {
    const member = (current as Args)[name];
    if (member === undefined || !Object.is(member, (stored as Args)[name])) return false;
    members++;
  }
  for (const _ in stored) members--;
  return members === 0;
}
