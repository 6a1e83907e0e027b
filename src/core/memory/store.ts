import type { Clock } from '../clock.js';
import { deadAt, type Entry } from '../model/entry.js';
import { type InvalidationLog, NEVER } from '../model/log.js';
import { ownCopy, type Parts } from '../model/part.js';
import type { TagId } from '../model/tags.js';
import type { Policy, PolicyFactory } from '../policy/policy.js';
import { Reclaimer } from './reclaimer.js';
import type { Partition, Shelf } from './shelf.js';
import { type Page, Slots } from './slots.js';
import { type Quota, type Tenant, Tenants } from './tenants.js';
import { BRANCH_BYTES, PARTITION_BYTES } from './weight.js';

export interface MemoryLimits {
  readonly maxBytes: number;
  readonly maxEntries: number;
  readonly policy: PolicyFactory;
  readonly quotaOf: (tenant: string) => Quota;
}

/** A slot keeps its size in 32 bits. */
const MAX_ENTRY_BYTES = 2 ** 32 - 1;

/** The in-process store: it keeps entries within the limits, and leaves serving them to the guard. */
export class MemoryStore {
  readonly slots = new Slots();
  readonly tenants: Tenants;
  readonly policy: Policy;
  readonly reclaimer: Reclaimer;
  readonly maxBytes: number;
  readonly maxEntries: number;
  entries = 0;
  /** Entries and index together. */
  bytes = 0;
  private readonly byBytes: boolean;

  constructor(
    { maxBytes, maxEntries, policy, quotaOf }: MemoryLimits,
    clock: Clock,
    private readonly log: InvalidationLog,
    readonly tagId: (text: string) => TagId,
  ) {
    this.maxBytes = maxBytes;
    this.maxEntries = maxEntries;
    this.byBytes = maxBytes < Infinity;
    this.policy = policy(this.byBytes ? { unit: 'bytes', limit: maxBytes } : { unit: 'entries', limit: maxEntries });
    this.tenants = new Tenants(quotaOf);
    this.reclaimer = new Reclaimer(this, clock, log);
  }

  /** The entry for an identity, whether or not it may be served. */
  peek(shelf: Shelf, parts: Parts): Entry | undefined {
    const slot = shelf.find(parts);
    return slot === undefined ? undefined : this.entryAt(slot);
  }

  entryAt(slot: number): Entry {
    const page = this.slots.page(slot);
    this.staleSince(page, slot);
    return page.entry(slot);
  }

  /** What the log says about a slot. One that nothing covers moves up to the log's position, to spare the next look. */
  staleSince(page: Page, slot: number, partition = page.partition(slot) as Partition): number {
    const { log } = this;
    const position = page.position(slot);
    if (position === log.position) return NEVER;
    if (page.resource(slot) === 0) page.setResource(slot, partition.shelf.resourceTag(this.partsAt(slot)));
    const quiet =
      log.anyStaleSince(partition.tags, position) === NEVER &&
      log.isQuietSince(page.resource(slot), position) &&
      log.isQuietSince(page.tag(slot, 0), position) &&
      log.isQuietSince(page.tag(slot, 1), position);
    const since = quiet
      ? NEVER
      : log.entryStaleSince(partition.tags, page.resource(slot), page.traits(slot).tags, position);
    if (since === NEVER) page.setPosition(slot, log.position);
    return since;
  }

  touch(page: Page, slot: number): void {
    page.countHit(slot);
    this.policy.touch(slot);
  }

  /** Returns why the entry was not kept, if it was not. An older entry for the identity goes either way. */
  put(partition: Partition, parts: Parts, hash: number, entry: Entry, now: number): Refusal | undefined {
    const { shelf, tenant } = partition;
    let slot = shelf.trie.find(partition.root, parts);
    if (entry.bytes > Math.min(this.maxBytes, tenant.quota.maxBytes, MAX_ENTRY_BYTES)) {
      if (slot !== undefined) this.remove(slot);
      return 'too-large';
    }
    // Making room may take the tenant's last entry, and the tenant must not be forgotten for it.
    this.tenants.hold(tenant);
    const weight = this.byBytes ? entry.bytes : 1;
    if (slot !== undefined) {
      this.account(partition, 0, entry.bytes - this.slots.page(slot).bytes(slot));
      this.policy.update(slot, weight, entry.cost);
    } else if (this.admit(tenant, hash, entry, now)) {
      slot = this.occupy(partition, parts.map(ownCopy), entry.bytes);
      this.policy.insert(slot, hash, weight, entry.cost, tenant.index);
    }
    if (slot !== undefined) {
      this.slots.page(slot).write(slot, entry, shelf.traitsOf(entry));
      this.reclaimer.stored(slot, deadAt(entry));
      shelf.seams.onStore?.(shelf.schema.args(parts), entry);
      // A larger value or a new branch of the index may have overrun a limit.
      if (this.freeUp(tenant, 0, 0, now)) this.evictFor(0, 0);
    }
    this.tenants.release(tenant);
    if (slot !== undefined && this.slots.page(slot).partition(slot) !== undefined) return undefined;
    shelf.counters.admissionRejects++;
    return 'not-admitted';
  }

  drop(shelf: Shelf, parts: Parts): void {
    const slot = shelf.find(parts);
    if (slot !== undefined) this.remove(slot);
  }

  remove(slot: number): void {
    this.policy.remove(slot);
    this.vacate(slot);
  }

  clear(): void {
    for (let slot = 0; slot < this.slots.end; slot++) {
      if (this.slots.page(slot).partition(slot) !== undefined) this.remove(slot);
    }
  }

  partsAt(slot: number): Parts {
    const page = this.slots.page(slot);
    const partition = page.partition(slot) as Partition;
    return partition.shelf.partsOf(partition, page.key(slot));
  }

  private admit(tenant: Tenant, hash: number, { bytes, cost }: Entry, now: number): boolean {
    if (!this.freeUp(tenant, 1, bytes, now)) return true;
    if (!this.policy.admit(hash, this.byBytes ? bytes : 1, cost, tenant.index)) return false;
    this.evictFor(1, bytes);
    return true;
  }

  /** Reclaims the dead and holds the tenant to its quota. Returns whether room is still short. */
  private freeUp(tenant: Tenant, entries: number, bytes: number, now: number): boolean {
    while (this.isShort(entries, bytes) || isOverQuota(tenant, entries, bytes)) {
      if (this.reclaimer.reclaimSome(now)) continue;
      if (!isOverQuota(tenant, entries, bytes)) return true;
      const slot = this.quotaVictim(tenant);
      this.policy.remove(slot);
      this.evict(slot);
    }
    return false;
  }

  private isShort(entries: number, bytes: number): boolean {
    return this.entries + entries > this.maxEntries || this.bytes + bytes > this.maxBytes;
  }

  private evictFor(entries: number, bytes: number): void {
    while (this.entries > 0 && this.isShort(entries, bytes)) this.evict(this.policy.evict());
  }

  /** The tenant's oldest entry that has not been hit since it last came round. */
  private quotaVictim(tenant: Tenant): number {
    const { order, hits } = tenant.residents as NonNullable<Tenant['residents']>;
    for (;;) {
      const slot = order.shift();
      const count = this.slots.page(slot).hits(slot);
      if (count === (hits.get(slot) ?? 0)) return slot;
      hits.set(slot, count);
      order.add(slot);
    }
  }

  private evict(slot: number): void {
    const partition = this.slots.page(slot).partition(slot) as Partition;
    partition.shelf.counters.evictions++;
    partition.tenant.evictions++;
    this.vacate(slot);
  }

  private occupy(partition: Partition, parts: Parts, bytes: number): number {
    const { shelf, tenant } = partition;
    const slot = this.slots.take();
    this.slots.page(slot).occupy(slot, partition, shelf.keyOf(parts));
    if (partition.root === undefined) this.tenants.hold(tenant);
    const before = indexBytes(partition);
    partition.root = shelf.trie.add(partition.root, parts, slot);
    this.bytes += indexBytes(partition) - before;
    this.account(partition, 1, bytes);
    tenant.residents?.order.add(slot);
    return slot;
  }

  private vacate(slot: number): void {
    const page = this.slots.page(slot);
    const partition = page.partition(slot) as Partition;
    const { shelf, tenant } = partition;
    const parts = this.partsAt(slot);
    const before = indexBytes(partition);
    partition.root = shelf.trie.remove(partition.root, parts);
    this.bytes += indexBytes(partition) - before;
    this.account(partition, -1, -page.bytes(slot));
    tenant.residents?.order.delete(slot);
    tenant.residents?.hits.delete(slot);
    if (partition.root === undefined) this.tenants.release(tenant);
    this.slots.release(slot);
    shelf.seams.onDrop?.(shelf.schema.args(parts));
  }

  private account({ shelf, tenant }: Partition, entries: number, bytes: number): void {
    this.entries += entries;
    this.bytes += bytes;
    shelf.entries += entries;
    shelf.bytes += bytes;
    tenant.entries += entries;
    tenant.bytes += bytes;
  }
}

type Refusal = 'too-large' | 'not-admitted';

function isOverQuota(tenant: Tenant, entries: number, bytes: number): boolean {
  return tenant.entries + entries > tenant.quota.maxEntries || tenant.bytes + bytes > tenant.quota.maxBytes;
}

/** The shelf's branches and this partition: only the change in it means anything. */
function indexBytes({ shelf, root, part }: Partition): number {
  if (shelf.exactSizes) return 0;
  return shelf.trie.branches * BRANCH_BYTES + (root === undefined || part === undefined ? 0 : PARTITION_BYTES);
}
