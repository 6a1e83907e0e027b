import type { DefinitionSeams } from '../hooks.js';
import { ImpliedTags } from '../implied.js';
import type { Entry } from '../model/entry.js';
import { hashPart, hashText } from '../model/hash.js';
import { ownCopy, type Part, type Parts, wideText } from '../model/part.js';
import type { Schema } from '../model/schema.js';
import type { TagId } from '../model/tags.js';
import type { Counters } from '../observe/counters.js';
import type { Slots, Traits } from './slots.js';
import type { Tenant, Tenants } from './tenants.js';
import { type Node, Trie } from './trie.js';

/** One definition's entries for one tenant. */
export class Partition {
  root: Node<number> = undefined;
  private cachedTags: readonly TagId[] | undefined = undefined;

  constructor(
    readonly shelf: Shelf,
    /** The tenant's part; `undefined` in a public definition. */
    readonly part: Part,
    readonly tenant: Tenant,
    readonly seed: number,
  ) {}

  /** The tags that all its entries have. */
  get tags(): readonly TagId[] {
    this.cachedTags ??= this.shelf.implied.partition(this.part).map(this.shelf.tagId);
    return this.cachedTags;
  }
}

export interface ShelfOwner {
  readonly slots: Slots;
  readonly tenants: Tenants;
  readonly tagId: (text: string) => TagId;
}

/** One definition's index into the memory store. */
export class Shelf {
  readonly partitions = new Map<Part, Partition>();
  readonly trie: Trie<number>;
  readonly implied: ImpliedTags;
  readonly tagId: (text: string) => TagId;
  entries = 0;
  bytes = 0;
  private readonly tenants: Tenants;
  /** 1 if the first part is the tenant's, else 0. */
  private readonly first: number;
  /** Exactly one part follows the tenant's, so a slot keeps that part and not an array. */
  private readonly single: boolean;
  private lastTraits: Traits | undefined = undefined;

  constructor(
    { slots, tenants, tagId }: ShelfOwner,
    readonly schema: Schema,
    readonly counters: Counters,
    /** The definition weighs its entries itself, so the index is not charged for. */
    readonly exactSizes: boolean,
    readonly seams: Pick<DefinitionSeams, 'onStore' | 'onDrop'>,
  ) {
    this.tenants = tenants;
    this.tagId = tagId;
    this.implied = new ImpliedTags(schema);
    this.first = Math.min(1, schema.scopeLength);
    this.single = schema.fields.length === this.first + 1;
    this.trie = new Trie(this.first, schema.fields.length, (slot, depth) => {
      const key = slots.page(slot).key(slot);
      return this.single ? (key as Part) : (key as Parts)[depth];
    });
  }

  existing(parts: Parts): Partition | undefined {
    return this.partitions.get(this.first === 0 ? undefined : parts[0]);
  }

  /** Good until the next await, or for as long as its tenant is held. */
  partition(parts: Parts): Partition {
    return this.existing(parts) ?? this.addPartition(this.first === 0 ? undefined : ownCopy(parts[0]));
  }

  find(parts: Parts): number | undefined {
    const partition = this.existing(parts);
    return partition === undefined ? undefined : this.trie.find(partition.root, parts);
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

  keyOf(parts: Parts): Part | Parts {
    return this.single ? parts[this.first] : parts;
  }

  partsOf(partition: Partition, key: Part | Parts): Parts {
    if (!this.single) return key as Parts;
    return this.first === 0 ? [key as Part] : [partition.part, key as Part];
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
      last.tags.length + tags.length + last.dependencies.length + dependencies.length === 0;
    if (same) return last;
    const traits = {
      kind,
      copy,
      staleWhileRevalidate,
      staleIfError,
      keepPrevious,
      tags,
      revisions,
      dependencies,
      local,
    };
    this.lastTraits = traits;
    return traits;
  }

  private addPartition(part: Part): Partition {
    const tenant = part === undefined ? this.tenants.nobody : this.tenants.get(wideText(part));
    const partition = new Partition(this, part, tenant, hashPart(part, hashText(this.schema.name, 0) | 0));
    tenant.partitions = tenant.partitions.concat(partition);
    this.partitions.set(part, partition);
    return partition;
  }
}
