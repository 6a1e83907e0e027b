// biome-ignore-all lint/suspicious/noConstEnum: as literals they keep each accessor small enough for V8 to inline.
import { detached } from '../detached.js';
import type { Entry } from '../guard/entry.js';
import type { Part, Parts } from '../identity/part.js';
import type { Partition } from './shelf.js';

/** What an entry has besides numbers. Most entries of a definition share one such object. */
export type Traits = Omit<Entry, 'value' | 'storedAt' | 'freshUntil' | 'position' | 'resource' | 'bytes' | 'cost'>;

/** How the hit path may serve an entry. */
export const SHARE = 0;
export const COPY = 1;
export const WHOLE_GUARD = 2;

const enum Size {
  BITS = 8,
  PAGE = 256,
  MASK = 255,
}

/** A slot's numbers take 48 bytes: four doubles, and four 32-bit words that overlay a fifth and a sixth. */
const enum Double {
  FRESH_UNTIL = 0,
  POSITION = 1,
  STORED_AT = 2,
  RESOURCE = 3,
  COUNT = 6,
}

const enum Word {
  BYTES = 8,
  HITS = 9,
  SERVING = 10,
  COST = 11,
  COUNT = 12,
}

const enum Reference {
  VALUE = 0,
  PROMISE = 1,
  PARTITION = 2,
  KEY = 3,
  TRAITS = 4,
  COUNT = 5,
}

/** Keeping a promise pays only for an entry that is hit again and again. */
const HITS_BEFORE_PROMISE = 4;

/**
 * The entries of 256 slots, as columns. As objects with boxed doubles they would take half as much memory again, and
 * the collector would have to copy and trace each. Methods take the slot's number in the whole store.
 */
export class Page {
  private readonly doubles = new Float64Array(Size.PAGE * Double.COUNT);
  private readonly words = new Uint32Array(this.doubles.buffer);
  private readonly floats = new Float32Array(this.doubles.buffer);
  private readonly references: unknown[] = new Array(Size.PAGE * Reference.COUNT).fill(undefined);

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
    return this.doubles[(slot & Size.MASK) * Double.COUNT + Double.RESOURCE];
  }

  setResource(slot: number, resource: number): void {
    this.doubles[(slot & Size.MASK) * Double.COUNT + Double.RESOURCE] = resource;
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
    return this.references[(slot & Size.MASK) * Reference.COUNT + Reference.VALUE];
  }

  /** The value, already resolved. */
  promise(slot: number): Promise<unknown> {
    const kept = this.references[(slot & Size.MASK) * Reference.COUNT + Reference.PROMISE];
    return kept === undefined ? this.newPromise(slot) : (kept as Promise<unknown>);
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
      storedAt: this.doubles[(slot & Size.MASK) * Double.COUNT + Double.STORED_AT],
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
    const { doubles, words, references } = this;
    const index = slot & Size.MASK;
    doubles[index * Double.COUNT + Double.FRESH_UNTIL] = entry.freshUntil;
    doubles[index * Double.COUNT + Double.POSITION] = entry.position;
    doubles[index * Double.COUNT + Double.STORED_AT] = entry.storedAt;
    doubles[index * Double.COUNT + Double.RESOURCE] = entry.resource;
    words[index * Word.COUNT + Word.BYTES] = entry.bytes;
    words[index * Word.COUNT + Word.SERVING] =
      entry.value === undefined || entry.kind === 'error' || entry.dependencies.length > 0
        ? WHOLE_GUARD
        : entry.copy
          ? COPY
          : SHARE;
    this.floats[index * Word.COUNT + Word.COST] = entry.cost;
    references[index * Reference.COUNT + Reference.VALUE] = entry.value;
    references[index * Reference.COUNT + Reference.PROMISE] = undefined;
    references[index * Reference.COUNT + Reference.TRAITS] = traits;
  }

  vacate(slot: number): void {
    for (let i = 0; i < Reference.COUNT; i++) this.references[(slot & Size.MASK) * Reference.COUNT + i] = undefined;
  }

  private newPromise(slot: number): Promise<unknown> {
    if (this.hits(slot) < HITS_BEFORE_PROMISE) return Promise.resolve(this.value(slot));
    const promise = detached(() => Promise.resolve(this.value(slot)));
    this.references[(slot & Size.MASK) * Reference.COUNT + Reference.PROMISE] = promise;
    return promise;
  }
}

/** Hands out dense slot numbers, and grows a page at a time so that nothing is ever copied. */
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
    return this.end++;
  }

  release(slot: number): void {
    this.page(slot).vacate(slot);
    this.free.push(slot);
  }
}
