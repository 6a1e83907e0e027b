import type { Timer } from '../clock.js';
import type { DefinitionCore } from '../core.js';
import type { Maybe } from '../maybe.js';
import type { Tenant } from '../memory/tenants.js';
import { Gate, type Seat } from './gate.js';

/** One call's way to the origin: through its tenant's gate if there is a quota, then through its definition's. */
export class Passage {
  private tenantSeat: Seat | undefined = undefined;
  private seat: Seat | undefined = undefined;
  private left = false;
  private lingering: Timer | undefined = undefined;

  constructor(
    private readonly core: DefinitionCore,
    private readonly tenant: Tenant,
    /** A loader waits for this call. */
    private needed: boolean,
  ) {}

  /** Whoever waits resumes in its own async context, never in that of the call that made room. */
  enter(): Maybe<void> {
    const { tenant } = this;
    if (tenant.quota.maxLoads === Infinity) return this.enterDefinition();
    tenant.gate ??= new Gate(tenant.quota.maxLoads, this.core.contract.maxQueue, 'This tenant');
    this.tenantSeat = tenant.gate.enter(this.needed);
    return this.tenantSeat.turn?.then(() => this.enterDefinition()) ?? this.enterDefinition();
  }

  need(): void {
    this.needed = true;
    if (this.tenantSeat !== undefined) this.tenant.gate?.need(this.tenantSeat);
    if (this.seat !== undefined) this.core.gate.need(this.seat);
  }

  nest(change: 1 | -1): void {
    if (this.tenantSeat !== undefined) this.tenant.gate?.nest(this.tenantSeat, change);
    if (this.seat !== undefined) this.core.gate.nest(this.seat, change);
  }

  get lingers(): boolean {
    return this.lingering !== undefined;
  }

  /** For a call that nobody waits for and that may still be running: it leaves when it ends, or after `ms`. */
  linger(ms: number): void {
    this.lingering = this.core.engine.clock.after(Math.max(0, ms), () => this.leave(), 'background');
  }

  leave(): void {
    if (this.left) return;
    this.lingering?.cancel();
    this.left = true;
    if (this.seat !== undefined) this.core.gate.leave(this.seat);
    if (this.tenantSeat !== undefined) this.tenant.gate?.leave(this.tenantSeat);
  }

  private enterDefinition(): Maybe<void> {
    if (this.left) return undefined;
    this.seat = this.core.gate.enter(this.needed);
    const { tenantSeat, tenant } = this;
    if (this.seat.turn === undefined || tenantSeat === undefined || this.needed) return this.seat.turn;
    // It may be queued behind loaders whose nested reads need the tenant's seat that it holds.
    tenant.gate?.nest(tenantSeat, 1);
    return this.seat.turn.then(() => tenant.gate?.nest(tenantSeat, -1));
  }
}
