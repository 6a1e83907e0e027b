import { Fifo } from '../fifo.js';
import type { Gate } from '../load/gate.js';
import type { Partition } from './shelf.js';

/** A tenant's limits; `Infinity` where it has none. */
export interface Quota {
  readonly maxBytes: number;
  readonly maxEntries: number;
  readonly maxLoads: number;
}

export const NO_QUOTA: Quota = { maxBytes: Infinity, maxEntries: Infinity, maxLoads: Infinity };

/** Tenants with no entry and no load, remembered for their figures. */
const MAX_IDLE = 1024;

/** One tenant's share of the cache, over all definitions. Public entries belong to a tenant with no name. */
export class Tenant {
  entries = 0;
  bytes = 0;
  hits = 0;
  misses = 0;
  evictions = 0;
  /** Fills under way. */
  loads = 0;
  /** Partitions with entries, plus one if there are fills. */
  holds = 0;
  partitions: readonly Partition[] = [];
  gate: Gate | undefined = undefined;
  /** Under a memory quota: its slots, oldest first, and the hits that each had when it last came round. */
  readonly residents: { order: Fifo<number>; hits: Map<number, number> } | undefined;

  constructor(
    readonly name: string,
    readonly index: number,
    readonly quota: Quota,
  ) {
    const bounded = quota.maxBytes < Infinity || quota.maxEntries < Infinity;
    this.residents = bounded ? { order: new Fifo(), hits: new Map() } : undefined;
  }
}

/** The tenants that hold something, and a bounded number that did lately. */
export class Tenants {
  readonly nobody = new Tenant('', 0, NO_QUOTA);
  private readonly byName = new Map<string, Tenant>();
  private readonly idle = new Fifo<Tenant>();
  private readonly freeIndexes: number[] = [];

  constructor(private readonly quotaOf: (tenant: string) => Quota) {
    this.nobody.holds = 1;
  }

  get size(): number {
    return this.byName.size;
  }

  values(): Iterable<Tenant> {
    return this.byName.values();
  }

  find(name: string): Tenant | undefined {
    return this.byName.get(name);
  }

  /** The tenant stays known while it is held; otherwise only until the next call. */
  get(name: string): Tenant {
    let tenant = this.byName.get(name);
    if (tenant === undefined) {
      const quota = this.quotaOf(name);
      for (let i = 0; i < 2 && this.idle.size >= MAX_IDLE; i++) this.forget(this.idle.shift());
      tenant = new Tenant(name, this.freeIndexes.pop() ?? this.byName.size + 1, quota);
      this.byName.set(name, tenant);
      this.idle.add(tenant);
    }
    return tenant;
  }

  hold(tenant: Tenant): void {
    if (tenant.holds++ === 0) this.idle.delete(tenant);
  }

  release(tenant: Tenant): void {
    if (--tenant.holds > 0) return;
    if (this.idle.size >= MAX_IDLE) this.forget(this.idle.shift());
    this.idle.add(tenant);
  }

  private forget(tenant: Tenant): void {
    for (const partition of tenant.partitions) partition.shelf.partitions.delete(partition.part);
    this.byName.delete(tenant.name);
    this.freeIndexes.push(tenant.index);
  }
}
