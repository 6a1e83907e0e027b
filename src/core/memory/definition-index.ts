import type { DefinitionHooks } from '../hooks.js';
import type { Entry } from '../model/entry.js';
import { hashPart, hashText } from '../model/hash.js';
import { ImpliedTags } from '../model/implied.js';
import { ownCopy, type Part, type Parts, wideText } from '../model/part.js';
import type { Schema } from '../model/schema.js';
import type { TagId } from '../model/tags.js';
import { type Node, Trie } from '../model/trie.js';
import type { Counters } from '../observe/stats.js';
import type { Slots, Traits } from './slots.js';
import type { Tenant, Tenants } from './tenants.js';

// Heap that the bookkeeping takes on 64-bit Node. A test holds the sum to the real heap.
/** A slot, its place in a map, the policy's share, and on average what the hit path prepares. */
const ENTRY_BYTES = 200;
const TRAITS_BYTES = 100;
const ARRAY_BYTES = 48;
const STRING_BYTES = 20;
const BRANCH_BYTES = 160;
/** With its tenant, its tags and their places in maps. */
const PARTITION_BYTES = 520;

/** One definition's entries for one tenant. */
export class Partition {
  root: Node<number> = undefined;
  private cachedTags: readonly TagId[] | undefined = undefined;

  constructor(
    readonly index: Index,
    /** The tenant's part; `undefined` in a public definition. */
    readonly part: Part,
    readonly tenant: Tenant,
    readonly seed: number,
  ) {}

  /** The tags that all its entries have. */
  get tags(): readonly TagId[] {
    this.cachedTags ??= this.index.implied.partition(this.part).map(this.index.tagId);
    return this.cachedTags;
  }

  forget(): void {
    this.index.partitions.delete(this.part);
  }
}

/** What memory must know of a definition. */
export interface Indexed {
  readonly schema: Schema;
  /** A definition that weighs its entries itself is not charged for the index. */
  readonly size?: unknown;
  readonly serveDisconnected: number;
  readonly hooks: Pick<DefinitionHooks, 'onStore' | 'onDrop'>;
}

/** Leads from one definition's identities to their slots. */
export class Index {
  readonly partitions = new Map<Part, Partition>();
  readonly trie: Trie<number>;
  readonly implied: ImpliedTags;
  /** 1 if the first part is the tenant's, else 0. */
  private readonly first: number;
  /** Exactly one part follows the tenant's, so a slot keeps that part and not an array. */
  private readonly single: boolean;
  private lastTraits: Traits | undefined = undefined;

  constructor(
    private readonly slots: Slots<Partition>,
    private readonly tenants: Tenants,
    readonly definition: Indexed,
    readonly counters: Counters,
    readonly tagId: (text: string) => TagId,
  ) {
    const { schema } = definition;
    this.implied = new ImpliedTags(schema);
    this.first = Math.min(1, schema.scopeLength);
    this.single = schema.fields.length === this.first + 1;
    this.trie = new Trie(this.first, schema.fields.length, (slot, depth) =>
      this.single ? (slots.keys[slot] as Part) : (slots.keys[slot] as Parts)[depth],
    );
  }

  existing(parts: Parts): Partition | undefined {
    return this.partitions.get(this.first === 0 ? undefined : parts[0]);
  }

  /** Good until the next await, or for as long as its tenant is held. */
  partition(parts: Parts): Partition {
    return this.existing(parts) ?? this.addPartition(this.first === 0 ? undefined : ownCopy(parts[0]));
  }

  find(parts: Parts): number | undefined {
    return this.trie.find(this.existing(parts)?.root, parts);
  }

  /** The identity's hash for the policy. It is the same in every run, so that hit ratios can be reproduced. */
  hash(partition: Partition, parts: Parts): number {
    let hash = partition.seed;
    for (let i = this.first; i < parts.length; i++) hash = hashPart(parts[i], hash);
    return hash;
  }

  resourceTag(parts: Parts): TagId {
    return this.tagId(this.implied.resource(parts));
  }

  /** Takes a slot for an identity that has none. */
  add(partition: Partition, parts: Parts): number {
    const own = parts.map(ownCopy);
    const slot = this.slots.take(partition, this.single ? own[this.first] : own);
    partition.root = this.trie.add(partition.root, own, slot);
    return slot;
  }

  remove(partition: Partition, parts: Parts, slot: number): void {
    partition.root = this.trie.remove(partition.root, parts);
    this.slots.release(slot);
  }

  partsAt(slot: number): Parts {
    const key = this.slots.keys[slot];
    if (!this.single) return key as Parts;
    return this.first === 0 ? [key as Part] : [this.slots.owners[slot]?.part, key as Part];
  }

  traitsOf(entry: Entry): Traits {
    const { kind, copy, staleWhileRevalidate, staleIfError, keepPrevious, tags, revisions, dependencies, local } =
      entry;
    const last = this.lastTraits;
    const same =
      last !== undefined &&
      last.kind === kind &&
      last.copy === copy &&
      last.staleWhileRevalidate === staleWhileRevalidate &&
      last.staleIfError === staleIfError &&
      last.keepPrevious === keepPrevious &&
      last.revisions === revisions &&
      last.local === local &&
      last.disconnected === entry.disconnected &&
      last.tags.length + tags.length + last.dependencies.length + dependencies.length === 0;
    if (same) return last;
    this.lastTraits = {
      kind,
      copy,
      staleWhileRevalidate,
      staleIfError,
      keepPrevious,
      tags,
      revisions,
      dependencies,
      local,
      disconnected: entry.disconnected,
    };
    return this.lastTraits;
  }

  /** The heap of all branches and of this partition: only the change in it means anything. */
  bytesWith({ root, part }: Partition): number {
    if (this.definition.size !== undefined) return 0;
    return this.trie.branches * BRANCH_BYTES + (root === undefined || part === undefined ? 0 : PARTITION_BYTES);
  }

  /** Everything that keeping `entry` takes, besides its value. */
  bookkeepingBytes({ tags, revisions, dependencies }: Entry, parts: Parts): number {
    let bytes = ENTRY_BYTES + (this.single ? 0 : ARRAY_BYTES + 8 * parts.length);
    for (let i = this.single ? this.first : 0; i < parts.length; i++) {
      const part = parts[i];
      if (typeof part === 'string') bytes += STRING_BYTES + part.length;
    }
    if (tags.length > 0) bytes += ARRAY_BYTES + 8 * tags.length;
    if (tags.length > 0 || revisions !== undefined) bytes += TRAITS_BYTES + (revisions?.length ?? 0);
    for (const inner of dependencies) bytes += TRAITS_BYTES + inner.identity.length + inner.revisions.length;
    return bytes;
  }

  private addPartition(part: Part): Partition {
    const tenant = part === undefined ? this.tenants.nobody : this.tenants.get(wideText(part));
    const partition = new Partition(this, part, tenant, hashPart(part, hashText(this.definition.schema.name, 0) | 0));
    if (part !== undefined) tenant.adopt(partition);
    this.partitions.set(part, partition);
    return partition;
  }
}
