import { grown } from '../columns.js';

const RECENT = 64;
/** A tenant floods another when it has brought more than this many times as many of the recent newcomers. */
const FLOOD = 4;

/** Decides whose reused entries a tenant's newcomer must leave alone. */
export class TenantShield {
  private readonly arrivals = new Int32Array(RECENT).fill(-1);
  private next = 0;
  private recent = new Uint8Array(0);
  private held = new Float64Array(0);

  arrived(tenant: number): void {
    if (tenant >= this.recent.length) {
      this.recent = grown(this.recent, tenant);
      this.held = grown(this.held, tenant);
    }
    const forgotten = this.arrivals[this.next];
    if (forgotten >= 0) this.recent[forgotten]--;
    this.recent[tenant]++;
    this.arrivals[this.next] = tenant;
    this.next = (this.next + 1) % RECENT;
  }

  /** Adds to what a tenant that has arrived holds. */
  account(tenant: number, weight: number): void {
    this.held[tenant] += weight;
  }

  /**
   * A flood of new keys takes none of the owner's reused entries. A key that was evicted and is wanted again shows
   * that its tenant lacks room, and may take from an owner that holds more.
   */
  protects(owner: number, intruder: number, intruderReturned: boolean): boolean {
    if (intruder >= this.recent.length || this.recent[intruder] <= FLOOD * this.recent[owner]) return false;
    return this.recent[intruder] > 1 && !(intruderReturned && this.held[owner] > this.held[intruder]);
  }
}
