// biome-ignore-all lint/suspicious/noConstEnum: as literals, the columns cost a hit nothing.
import type { Entry } from '../model/entry.js';
import type { Part, Parts } from '../model/part.js';
import type { Args } from '../model/schema.js';
import { grown } from '../policy/columns.js';

/** What an entry has besides numbers. Most entries of a definition share one such object. */
export type Traits = Omit<Entry, 'value' | 'storedAt' | 'freshUntil' | 'position' | 'resource' | 'bytes' | 'cost'>;

/** All that a hit needs besides numbers, in one place, for an entry that callers share as it is. */
export interface Prepared {
  readonly promise: Promise<unknown>;
  readonly value: unknown;
  /** For `revisions` and `authorize`; and what the first answered, in a form that is quick to compare. */
  readonly args: Args | undefined;
  readonly revisions: unknown;
}

/** Preparing pays only for an entry that is hit again and again, and its heap only for a share of a large cache. */
const HITS_BEFORE_PREPARING = 4;
const PREPARED_SHARE = 1 / 8;
const ALWAYS_PREPARED = 16_384;

/** A slot's numbers. A hit reads the first five, and the next three only once the log has moved. */
export const enum Column {
  FRESH_UNTIL,
  POSITION,
  HITS,
  BYTES,
  COST,
  RESOURCE,
  /** The entry's own tags, or 0, to spare a pointer chase. An entry with more than two has NaN in both. */
  FIRST_TAG,
  SECOND_TAG,
  STORED_AT,
  COUNT,
}

/**
 * Entries as columns, by slot number. As objects with boxed doubles they would take half as much memory again, and the
 * collector would have to copy and trace each.
 */
export class Slots<Owner> {
  numbers = new Float64Array(0);
  readonly values: unknown[] = [];
  readonly prepared: (Prepared | undefined)[] = [];
  readonly traits: (Traits | undefined)[] = [];
  /** `undefined` for a free slot. */
  readonly owners: (Owner | undefined)[] = [];
  /** The one part below the tenant, or all parts if there are several. */
  readonly keys: (Part | Parts)[] = [];
  /** Moves whenever an entry is written or leaves. */
  changes = 0;
  private preparedCount = 0;
  private readonly free: number[] = [];

  /** Every slot in use is below this. */
  get end(): number {
    return this.owners.length;
  }

  get(slot: number, column: Column): number {
    return this.numbers[slot * Column.COUNT + column];
  }

  set(slot: number, column: Column, number: number): void {
    this.numbers[slot * Column.COUNT + column] = number;
  }

  take(owner: Owner, key: Part | Parts): number {
    const slot = this.free.pop() ?? this.end;
    const last = (slot + 1) * Column.COUNT;
    if (last > this.numbers.length) this.numbers = grown(this.numbers, last);
    this.owners[slot] = owner;
    this.keys[slot] = key;
    this.set(slot, Column.HITS, 0);
    return slot;
  }

  write(slot: number, entry: Entry, traits: Traits): void {
    const { numbers } = this;
    const { tags } = entry;
    const row = slot * Column.COUNT;
    numbers[row + Column.FRESH_UNTIL] = entry.freshUntil;
    numbers[row + Column.POSITION] = entry.position;
    numbers[row + Column.BYTES] = entry.bytes;
    numbers[row + Column.COST] = entry.cost;
    numbers[row + Column.RESOURCE] = entry.resource;
    numbers[row + Column.FIRST_TAG] = tags.length > 2 ? Number.NaN : tags.length > 0 ? tags[0] : 0;
    numbers[row + Column.SECOND_TAG] = tags.length > 2 ? Number.NaN : tags.length > 1 ? tags[1] : 0;
    numbers[row + Column.STORED_AT] = entry.storedAt;
    this.values[slot] = entry.value;
    this.change(slot);
    this.traits[slot] = traits;
  }

  /** A snapshot, which stays right when the slot is reused. */
  read(slot: number): Entry {
    const traits = this.traits[slot] as Traits;
    return {
      kind: traits.kind,
      value: this.values[slot],
      copy: traits.copy,
      storedAt: this.get(slot, Column.STORED_AT),
      freshUntil: this.get(slot, Column.FRESH_UNTIL),
      staleWhileRevalidate: traits.staleWhileRevalidate,
      staleIfError: traits.staleIfError,
      keepPrevious: traits.keepPrevious,
      position: this.get(slot, Column.POSITION),
      resource: this.get(slot, Column.RESOURCE),
      tags: traits.tags,
      revisions: traits.revisions,
      dependencies: traits.dependencies,
      bytes: this.get(slot, Column.BYTES),
      cost: this.get(slot, Column.COST),
      local: traits.local,
      disconnected: traits.disconnected,
    };
  }

  deservesPreparing(slot: number): boolean {
    const hasRoom = this.preparedCount < Math.max(ALWAYS_PREPARED, this.end * PREPARED_SHARE);
    return hasRoom && this.get(slot, Column.HITS) >= HITS_BEFORE_PREPARING;
  }

  prepare(slot: number, prepared: Prepared): void {
    if (this.prepared[slot] === undefined) this.preparedCount++;
    this.prepared[slot] = prepared;
  }

  release(slot: number): void {
    this.values[slot] = this.traits[slot] = this.owners[slot] = this.keys[slot] = undefined;
    this.free.push(slot);
    this.change(slot);
  }

  private change(slot: number): void {
    if (this.prepared[slot] !== undefined) this.preparedCount--;
    this.prepared[slot] = undefined;
    this.changes = (this.changes + 1) & 0xfffffff;
  }
}
