import { grown } from '../columns.js';

const RECENT = 64;
/** A tenant floods another when it has brought more than this many times as many of the recent newcomers. */
const FLOOD = 4;
/** It floods everyone when it has brought more than this many of them, */
const TORRENT = RECENT / 4;
/** or this many in a row, so that a scan is known from its start. */
const STREAK = 3;

/** Decides whose reused entries a tenant's newcomer must leave alone. */
export class TenantShield {
  /** What all tenants hold together. */
  total = 0;
  /** Whether anyone but the intruder holds anything. If not, `protects` need not be asked. */
  isRaised = false;
  private readonly arrivals = new Int32Array(RECENT).fill(-1);
  private intruder = 0;
  private returned = false;
  private next = 0;
  private latest = -1;
  private streak = 0;
  private recent = new Uint8Array(0);
  private held = new Float64Array(0);

  /** Names whom the next evictions make room for. */
  expect(intruder: number): void {
    this.intruder = intruder;
    this.returned = false;
    this.isRaised = intruder >= this.held.length || this.held[intruder] < this.total;
  }

  /** The intruder's key has been here before. */
  recognise(): void {
    this.returned = true;
  }

  arrived(tenant: number): void {
    if (tenant >= this.recent.length) {
      this.recent = grown(this.recent, tenant);
      this.held = grown(this.held, tenant);
    }
    const forgotten = this.arrivals[this.next];
    if (forgotten >= 0) this.recent[forgotten]--;
    this.recent[tenant]++;
    this.streak = tenant === this.latest ? Math.min(this.streak + 1, STREAK) : 1;
    this.latest = tenant;
    this.arrivals[this.next] = tenant;
    this.next = (this.next + 1) & (RECENT - 1);
  }

  /** Adds to what a tenant that has arrived holds. */
  account(tenant: number, weight: number): void {
    this.held[tenant] += weight;
    this.total += weight;
  }

  /**
   * A flood of new keys takes none of the owner's reused entries. A key that was evicted and is wanted again shows
   * that its tenant lacks room, and may take from an owner that holds more.
   */
  protects(owner: number): boolean {
    const { intruder } = this;
    if (owner === intruder || !this.floods(intruder, owner)) return false;
    return !(this.returned && this.held[owner] > this.held[intruder]);
  }

  private floods(intruder: number, owner: number): boolean {
    if (intruder === this.latest && this.streak === STREAK) return true;
    if (intruder >= this.recent.length) return false;
    return this.recent[intruder] > Math.min(TORRENT, FLOOD * Math.max(1, this.recent[owner]));
  }
}
