import type { DefinitionCore } from '../core.js';
import type { Maybe } from '../maybe.js';
import type { Tenant } from '../memory/tenants.js';
import { Gate, type Seat } from './gate.js';

/** One call's way to the origin: through its tenant's gate if there is a quota, then through its definition's. */
export class Passage {
  private tenantSeat: Seat | undefined = undefined;
  private seat: Seat | undefined = undefined;
  private left = false;

  constructor(
    private readonly core: DefinitionCore,
    private readonly tenant: Tenant,
    /** A loader waits for this call. Such a call is part of that loader's, as far as the tenant's quota goes. */
    private needed: boolean,
  ) {}

  /** Whoever waits resumes in its own async context, never in that of the call that made room. */
  enter(): Maybe<void> {
    const { tenant } = this;
    if (tenant.quota.maxLoads === Infinity || this.needed) return this.enterDefinition();
    tenant.gate ??= new Gate(tenant.quota.maxLoads, this.core.contract.maxQueue, 'This tenant');
    this.tenantSeat = tenant.gate.enter(false);
    return this.tenantSeat.turn?.then(() => this.enterDefinition()) ?? this.enterDefinition();
  }

  need(): void {
    this.needed = true;
    if (this.tenantSeat !== undefined) this.tenant.gate?.force(this.tenantSeat);
    if (this.seat !== undefined) this.core.gate.need(this.seat);
  }

  nest(change: 1 | -1): void {
    if (this.seat !== undefined) this.core.gate.nest(this.seat, change);
  }

  leave(): void {
    if (this.left) return;
    this.left = true;
    if (this.seat !== undefined) this.core.gate.leave(this.seat);
    if (this.tenantSeat !== undefined) this.tenant.gate?.leave(this.tenantSeat);
  }

  private enterDefinition(): Maybe<void> {
    if (this.left) return undefined;
    this.seat = this.core.gate.enter(this.needed);
    return this.seat.turn;
  }
}
