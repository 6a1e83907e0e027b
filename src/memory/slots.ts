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

const PAGE_BITS = 8;
const PAGE = 1 << PAGE_BITS;
const MASK = PAGE - 1;

// A slot's numbers take 48 bytes: four doubles, and four 32-bit words that overlay a fifth and a sixth.
const DOUBLES = 6;
const FRESH_UNTIL = 0;
const POSITION = 1;
const STORED_AT = 2;
const RESOURCE = 3;
const WORDS = 12;
const BYTES = 8;
const HITS = 9;
const SERVING = 10;
const COST = 11;

const REFERENCES = 5;
const VALUE = 0;
const PROMISE = 1;
const PARTITION = 2;
const KEY = 3;
const TRAITS = 4;

/** Keeping a promise pays only for an entry that is hit again and again. */
const HITS_BEFORE_PROMISE = 4;

/**
 * The entries of 256 slots, as columns. As objects with boxed doubles they would take half as much memory again, and
 * the collector would have to copy and trace each. Methods take the slot's number in the whole store.
 */
export class Page {
  private readonly doubles = new Float64Array(PAGE * DOUBLES);
  private readonly words = new Uint32Array(this.doubles.buffer);
  private readonly floats = new Float32Array(this.doubles.buffer);
  private readonly references: unknown[] = new Array(PAGE * REFERENCES).fill(undefined);

  freshUntil(slot: number): number {
    return this.doubles[(slot & MASK) * DOUBLES + FRESH_UNTIL];
  }

  position(slot: number): number {
    return this.doubles[(slot & MASK) * DOUBLES + POSITION];
  }

  setPosition(slot: number, position: number): void {
    this.doubles[(slot & MASK) * DOUBLES + POSITION] = position;
  }

  resource(slot: number): number {
    return this.doubles[(slot & MASK) * DOUBLES + RESOURCE];
  }

  setResource(slot: number, resource: number): void {
    this.doubles[(slot & MASK) * DOUBLES + RESOURCE] = resource;
  }

  bytes(slot: number): number {
    return this.words[(slot & MASK) * WORDS + BYTES];
  }

  cost(slot: number): number {
    return this.floats[(slot & MASK) * WORDS + COST];
  }

  hits(slot: number): number {
    return this.words[(slot & MASK) * WORDS + HITS];
  }

  countHit(slot: number): void {
    this.words[(slot & MASK) * WORDS + HITS]++;
  }

  serving(slot: number): number {
    return this.words[(slot & MASK) * WORDS + SERVING];
  }

  value(slot: number): unknown {
    return this.references[(slot & MASK) * REFERENCES + VALUE];
  }

  /** The value, already resolved. */
  promise(slot: number): Promise<unknown> {
    const kept = this.references[(slot & MASK) * REFERENCES + PROMISE];
    return kept === undefined ? this.newPromise(slot) : (kept as Promise<unknown>);
  }

  /** `undefined` for a free slot. */
  partition(slot: number): Partition | undefined {
    return this.references[(slot & MASK) * REFERENCES + PARTITION] as Partition | undefined;
  }

  /** The one part below the partition, or all parts if there are several. */
  key(slot: number): Part | Parts {
    return this.references[(slot & MASK) * REFERENCES + KEY] as Part | Parts;
  }

  traits(slot: number): Traits {
    return this.references[(slot & MASK) * REFERENCES + TRAITS] as Traits;
  }

  /** A snapshot, which stays right when the slot is reused. */
  entry(slot: number): Entry {
    const traits = this.traits(slot);
    return {
      kind: traits.kind,
      value: this.value(slot),
      copy: traits.copy,
      storedAt: this.doubles[(slot & MASK) * DOUBLES + STORED_AT],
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
    this.references[(slot & MASK) * REFERENCES + PARTITION] = partition;
    this.references[(slot & MASK) * REFERENCES + KEY] = key;
    this.words[(slot & MASK) * WORDS + HITS] = 0;
  }

  write(slot: number, entry: Entry, traits: Traits): void {
    const { doubles, words, references } = this;
    const index = slot & MASK;
    doubles[index * DOUBLES + FRESH_UNTIL] = entry.freshUntil;
    doubles[index * DOUBLES + POSITION] = entry.position;
    doubles[index * DOUBLES + STORED_AT] = entry.storedAt;
    doubles[index * DOUBLES + RESOURCE] = entry.resource;
    words[index * WORDS + BYTES] = entry.bytes;
    words[index * WORDS + SERVING] =
      entry.kind === 'error' || entry.dependencies.length > 0 ? WHOLE_GUARD : entry.copy ? COPY : SHARE;
    this.floats[index * WORDS + COST] = entry.cost;
    references[index * REFERENCES + VALUE] = entry.value;
    references[index * REFERENCES + PROMISE] = undefined;
    references[index * REFERENCES + TRAITS] = traits;
  }

  vacate(slot: number): void {
    for (let i = 0; i < REFERENCES; i++) this.references[(slot & MASK) * REFERENCES + i] = undefined;
  }

  private newPromise(slot: number): Promise<unknown> {
    if (this.hits(slot) < HITS_BEFORE_PROMISE) return Promise.resolve(this.value(slot));
    const promise = detached(() => Promise.resolve(this.value(slot)));
    this.references[(slot & MASK) * REFERENCES + PROMISE] = promise;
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
    return this.pages[slot >> PAGE_BITS];
  }

  take(): number {
    const reused = this.free.pop();
    if (reused !== undefined) return reused;
    if (this.end % PAGE === 0) this.pages.push(new Page());
    return this.end++;
  }

  release(slot: number): void {
    this.page(slot).vacate(slot);
    this.free.push(slot);
  }
}
