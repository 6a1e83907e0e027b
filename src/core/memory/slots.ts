// biome-ignore-all lint/suspicious/noConstEnum: as literals they keep each accessor small enough for V8 to inline.
import { detached } from '../detached.js';
import type { Entry } from '../model/entry.js';
import type { Part, Parts } from '../model/part.js';
import type { Partition } from './shelf.js';

/** What an entry has besides numbers. Most entries of a definition share one such object. */
export type Traits = Omit<Entry, 'value' | 'storedAt' | 'freshUntil' | 'position' | 'resource' | 'bytes' | 'cost'>;

/** How the hit path may serve an entry. */
export const SHARE = 0;
export const COPY = 1;
export const WHOLE_GUARD = 2;

const enum Size {
  BITS = 14,
  PAGE = 16384,
  MASK = 16383,
  FIRST = 16,
}

/** What a hit reads and writes lies within 32 bytes: two doubles, and four 32-bit words over a third and a fourth. */
const enum Double {
  FRESH_UNTIL = 0,
  POSITION = 1,
  COUNT = 4,
}

const enum Word {
  BYTES = 4,
  HITS = 5,
  SERVING = 6,
  COST = 7,
  COUNT = 8,
}

/** What is needed only once the log has moved, or for a decision. The first two tags are here to spare a pointer chase. */
const enum Cold {
  STORED_AT = 0,
  RESOURCE = 1,
  TAGS = 2,
  COUNT = 4,
}

const enum Reference {
  PARTITION = 0,
  KEY = 1,
  TRAITS = 2,
  COUNT = 3,
}

/** Keeping a promise pays only for an entry that is hit again and again. */
const HITS_BEFORE_PROMISE = 4;

/**
 * The entries of up to 16,384 slots, as columns. As objects with boxed doubles they would take half as much memory again, and
 * the collector would have to copy and trace each. Methods take the slot's number in the whole store.
 */
export class Page {
  capacity = 0;
  private doubles: Float64Array = new Float64Array(0);
  private words: Uint32Array = new Uint32Array(0);
  private floats: Float32Array = new Float32Array(0);
  private cold: Float64Array = new Float64Array(0);
  private values: unknown[] = [];
  private promises: (Promise<unknown> | undefined)[] = [];
  private references: unknown[] = [];

  /** A page starts small, so that a small cache is small. */
  grow(): void {
    this.capacity = Math.max(Size.FIRST, 2 * this.capacity);
    this.doubles = longerNumbers(this.doubles, this.capacity * Double.COUNT);
    this.words = new Uint32Array(this.doubles.buffer);
    this.floats = new Float32Array(this.doubles.buffer);
    this.cold = longerNumbers(this.cold, this.capacity * Cold.COUNT);
    this.values = longer(this.values, this.capacity);
    this.promises = longer(this.promises, this.capacity);
    this.references = longer(this.references, this.capacity * Reference.COUNT);
  }

  freshUntil(slot: number): number {
    return this.doubles[(slot & Size.MASK) * Double.COUNT + Double.FRESH_UNTIL];
  }

  position(slot: number): number {
    return this.doubles[(slot & Size.MASK) * Double.COUNT + Double.POSITION];
  }

  setPosition(slot: number, position: number): void {
    this.doubles[(slot & Size.MASK) * Double.COUNT + Double.POSITION] = position;
  }

  resource(slot: number): number {
    return this.cold[(slot & Size.MASK) * Cold.COUNT + Cold.RESOURCE];
  }

  setResource(slot: number, resource: number): void {
    this.cold[(slot & Size.MASK) * Cold.COUNT + Cold.RESOURCE] = resource;
  }

  /** One of the entry's own tags, or 0. `index` is 0 or 1; an entry with more has NaN in both. */
  tag(slot: number, index: number): number {
    return this.cold[(slot & Size.MASK) * Cold.COUNT + Cold.TAGS + index];
  }

  bytes(slot: number): number {
    return this.words[(slot & Size.MASK) * Word.COUNT + Word.BYTES];
  }

  cost(slot: number): number {
    return this.floats[(slot & Size.MASK) * Word.COUNT + Word.COST];
  }

  hits(slot: number): number {
    return this.words[(slot & Size.MASK) * Word.COUNT + Word.HITS];
  }

  countHit(slot: number): void {
    this.words[(slot & Size.MASK) * Word.COUNT + Word.HITS]++;
  }

  serving(slot: number): number {
    return this.words[(slot & Size.MASK) * Word.COUNT + Word.SERVING];
  }

  value(slot: number): unknown {
    return this.values[slot & Size.MASK];
  }

  /** The value, already resolved. */
  promise(slot: number): Promise<unknown> {
    return this.promises[slot & Size.MASK] ?? this.newPromise(slot);
  }

  /** `undefined` for a free slot. */
  partition(slot: number): Partition | undefined {
    return this.references[(slot & Size.MASK) * Reference.COUNT + Reference.PARTITION] as Partition | undefined;
  }

  /** The one part below the partition, or all parts if there are several. */
  key(slot: number): Part | Parts {
    return this.references[(slot & Size.MASK) * Reference.COUNT + Reference.KEY] as Part | Parts;
  }

  traits(slot: number): Traits {
    return this.references[(slot & Size.MASK) * Reference.COUNT + Reference.TRAITS] as Traits;
  }

  /** A snapshot, which stays right when the slot is reused. */
  entry(slot: number): Entry {
    const traits = this.traits(slot);
    return {
      kind: traits.kind,
      value: this.value(slot),
      copy: traits.copy,
      storedAt: this.cold[(slot & Size.MASK) * Cold.COUNT + Cold.STORED_AT],
      freshUntil: this.freshUntil(slot),
      staleWhileRevalidate: traits.staleWhileRevalidate,
      staleIfError: traits.staleIfError,
      keepPrevious: traits.keepPrevious,
      position: this.position(slot),
      resource: this.resource(slot),
      tags: traits.tags,
      revisions: traits.revisions,
      dependencies: traits.dependencies,
      bytes: this.bytes(slot),
      cost: this.cost(slot),
      local: traits.local,
    };
  }

  occupy(slot: number, partition: Partition, key: Part | Parts): void {
    this.references[(slot & Size.MASK) * Reference.COUNT + Reference.PARTITION] = partition;
    this.references[(slot & Size.MASK) * Reference.COUNT + Reference.KEY] = key;
    this.words[(slot & Size.MASK) * Word.COUNT + Word.HITS] = 0;
  }

  write(slot: number, entry: Entry, traits: Traits): void {
    const { doubles, words, cold, references } = this;
    const index = slot & Size.MASK;
    doubles[index * Double.COUNT + Double.FRESH_UNTIL] = entry.freshUntil;
    doubles[index * Double.COUNT + Double.POSITION] = entry.position;
    cold[index * Cold.COUNT + Cold.STORED_AT] = entry.storedAt;
    cold[index * Cold.COUNT + Cold.RESOURCE] = entry.resource;
    const { tags } = entry;
    for (let i = 0; i < 2; i++) {
      cold[index * Cold.COUNT + Cold.TAGS + i] = tags.length > 2 ? Number.NaN : i < tags.length ? tags[i] : 0;
    }
    words[index * Word.COUNT + Word.BYTES] = entry.bytes;
    words[index * Word.COUNT + Word.SERVING] =
      entry.value === undefined || entry.kind === 'error' || entry.dependencies.length > 0
        ? WHOLE_GUARD
        : entry.copy
          ? COPY
          : SHARE;
    this.floats[index * Word.COUNT + Word.COST] = entry.cost;
    this.values[index] = entry.value;
    this.promises[index] = undefined;
    references[index * Reference.COUNT + Reference.TRAITS] = traits;
  }

  vacate(slot: number): void {
    this.values[slot & Size.MASK] = undefined;
    this.promises[slot & Size.MASK] = undefined;
    for (let i = 0; i < Reference.COUNT; i++) this.references[(slot & Size.MASK) * Reference.COUNT + i] = undefined;
  }

  private newPromise(slot: number): Promise<unknown> {
    if (this.hits(slot) < HITS_BEFORE_PROMISE) return Promise.resolve(this.value(slot));
    const promise = detached(() => Promise.resolve(this.value(slot)));
    this.promises[slot & Size.MASK] = promise;
    return promise;
  }
}

function longerNumbers(numbers: Float64Array, length: number): Float64Array {
  const grown = new Float64Array(length);
  grown.set(numbers);
  return grown;
}

function longer<T>(items: (T | undefined)[], length: number): (T | undefined)[] {
  return items.concat(new Array(length - items.length).fill(undefined));
}

/** Hands out dense slot numbers, and grows a page at a time so that no step copies much. */
export class Slots {
  /** Every slot in use is below this. */
  end = 0;
  private readonly pages: Page[] = [];
  private readonly free: number[] = [];

  page(slot: number): Page {
    return this.pages[slot >> Size.BITS];
  }

  take(): number {
    const reused = this.free.pop();
    if (reused !== undefined) return reused;
    if (this.end % Size.PAGE === 0) this.pages.push(new Page());
    const page = this.page(this.end);
    if ((this.end & Size.MASK) === page.capacity) page.grow();
    return this.end++;
  }

  release(slot: number): void {
    this.page(slot).vacate(slot);
    this.free.push(slot);
  }
}
