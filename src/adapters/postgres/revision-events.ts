import { createHash } from 'node:crypto';
import { cacheHandle, checkCount, checkOptionNames, invalidOption } from '../../core/port.js';
import { type Cache, type Clock, SafehitError } from '../../index.js';
import { Fleet } from './fleet.js';
import type { Invalidatable } from './transaction.js';

/** So that a wrong number, or a resource created anew, cannot silence its later events for long. */
const REMEMBER_MS = 600_000;

/** A whole number from 0 up. Digits are accepted because `pg` and many brokers deliver 64-bit numbers as text. */
export type RevisionNumber = number | bigint | string;

/** Two counters of one resource, each of which only grows. Pass 0 for one that you do not have. */
export interface Revision {
  readonly generation: RevisionNumber;
  readonly permissionRevision: RevisionNumber;
}

/** Says that a resource has been committed at this revision. Other members, such as an event id, are ignored. */
export interface RevisionEvent<Resource> extends Revision {
  /** What the definition's `invalidate` takes. */
  readonly resource: Resource;
}

export interface RevisionEventsOptions<Resource> {
  cache: Cache;
  definition: Invalidatable<Resource>;
  /** Resources whose revision is remembered. An event for a forgotten one invalidates again. Default 100,000. */
  maxResources?: number;
}

export interface RevisionEventsStats {
  readonly applied: number;
  readonly ignored: number;
  readonly remembered: number;
}

interface Counters {
  readonly generation: bigint;
  readonly permissionRevision: bigint;
}

/** The highest counters whose invalidation has been confirmed, and until when that is believed. */
interface Mark extends Counters {
  readonly until: number;
}

function countersOf(revision: Revision): Counters {
  const read = (name: keyof Revision): bigint => {
    const given = revision?.[name];
    const exact = typeof given === 'string' || typeof given === 'bigint' || Number.isSafeInteger(given);
    if (exact && /^\d{1,40}$/.test(String(given))) return BigInt(given);
    throw new SafehitError(
      'SAFEHIT_INVALID_EVENT',
      `A revision's ${name} must be a whole number from 0 up, or its digits.`,
    );
  };
  return { generation: read('generation'), permissionRevision: read('permissionRevision') };
}

function isAhead(one: Counters, other: Counters): boolean {
  return one.generation > other.generation || one.permissionRevision > other.permissionRevision;
}

function higher(one: bigint, other = 0n): bigint {
  return one > other ? one : other;
}

/**
 * Turns a broker's repeated and reordered events into invalidations. An event can only remove entries, never supply a
 * value or a revision for one, so no order of events, and nothing forgotten, can bring an older revision back.
 */
export class RevisionEvents<Resource> {
  /** Two generations bound the memory: when the young one is full, the old one is forgotten. */
  private young = new Map<string, Mark>();
  private old = new Map<string, Mark>();
  private readonly totals = { applied: 0, ignored: 0 };
  private readonly clock: Clock;

  /** Use `revisionEvents`. */
  constructor(
    private readonly cache: Cache,
    private readonly definition: Invalidatable<Resource>,
    private readonly maxResources: number,
  ) {
    this.clock = cacheHandle(cache).clock;
  }

  /**
   * Invalidates the resource everywhere, unless an event as new in both counters has done so already. Acknowledge the
   * message when this resolves; if it rejects, nothing was remembered and a redelivery tries again.
   */
  async apply(event: RevisionEvent<Resource>): Promise<'applied' | 'ignored'> {
    const counters = countersOf(event);
    const tags = this.definition.tagsFor(event.resource);
    const key = keyOf(tags);
    const known = this.markOf(key);
    if (known !== undefined && !isAhead(counters, known)) {
      this.totals.ignored++;
      return 'ignored';
    }
    await this.cache.invalidate({ tags });
    this.raise(key, counters);
    this.totals.applied++;
    return 'applied';
  }

  /**
   * Whether an applied event is newer than `revision`. In a definition's `validate`, it keeps this process from
   * storing what a lagging replica returned.
   *
   * @example
   * validate: (document, args): boolean => !events.isBehind(args, document)
   */
  isBehind(resource: Resource, revision: Revision): boolean {
    const known = this.markOf(keyOf(this.definition.tagsFor(resource)));
    return known !== undefined && isAhead(known, countersOf(revision));
  }

  stats(): RevisionEventsStats {
    return { ...this.totals, remembered: this.young.size + this.old.size };
  }

  private markOf(key: string): Mark | undefined {
    const mark = this.young.get(key) ?? this.old.get(key);
    return mark !== undefined && this.clock.now() < mark.until ? mark : undefined;
  }

  private raise(key: string, counters: Counters): void {
    // Looked up again: another event for this resource may have been confirmed first.
    const known = this.markOf(key);
    this.old.delete(key);
    if (!this.young.has(key) && this.young.size >= this.maxResources >> 1) {
      this.old = this.young;
      this.young = new Map();
    }
    this.young.set(key, {
      generation: higher(counters.generation, known?.generation),
      permissionRevision: higher(counters.permissionRevision, known?.permissionRevision),
      until: this.clock.now() + REMEMBER_MS,
    });
  }
}

/** Of fixed size, however long the resource's fields are. */
function keyOf(tags: readonly string[]): string {
  return createHash('sha256').update(JSON.stringify(tags)).digest('base64');
}

/**
 * A consumer of one definition's versioned events, from any broker. Publish an event only after its commit.
 *
 * @example
 * const events = revisionEvents({ cache, definition: documents });
 * await events.apply({ resource: { tenant: 'acme', id: 7 }, generation: 42, permissionRevision: 9 });
 */
export function revisionEvents<Resource>(options: RevisionEventsOptions<Resource>): RevisionEvents<Resource> {
  checkOptionNames(options, ['cache', 'definition', 'maxResources'], 'revisionEvents');
  const { cache, definition } = options;
  if (typeof cache?.tagsFor !== 'function') throw invalidOption('revisionEvents: cache', 'the result of createCache');
  if (typeof definition?.tagsFor !== 'function') throw invalidOption('revisionEvents: definition', 'a definition');
  new Fleet(cache).checkReaches(definition, 'revisionEvents');
  return new RevisionEvents(
    cache,
    definition,
    checkCount(options.maxResources ?? 100_000, 'revisionEvents: maxResources', 2),
  );
}
