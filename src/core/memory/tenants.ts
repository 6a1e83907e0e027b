import { Fifo } from './fifo.js';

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
  /** Loads under way. */
  loads = 0;
  /** Partitions with entries, and loads. */
  holds = 0;
  partitions: { forget(): void }[] = [];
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

  adopt(partition: Tenant['partitions'][number]): void {
    // A first `push` would reserve room for sixteen more.
    if (this.partitions.length === 0) this.partitions = [partition];
    else this.partitions.push(partition);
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

  startLoad(tenant: Tenant): void {
    tenant.loads++;
    this.hold(tenant);
  }

  endLoad(tenant: Tenant): void {
    tenant.loads--;
    this.release(tenant);
  }

  private forget(tenant: Tenant): void {
    for (const partition of tenant.partitions) partition.forget();
    this.byName.delete(tenant.name);
    this.freeIndexes.push(tenant.index);
  }
}
