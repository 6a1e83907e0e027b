import type { Clock } from '../core/clock.js';
import { LEASE_MS } from './timing.js';

/**
 * A new epoch has lost the list of members, and some may still hold a lease from an earlier one. Those leases were
 * all asked for before this process first saw the epoch, so they have run out one lease later.
 */
export class EpochWatch {
  private epoch = '';
  private firstSeenAt = 0;

  constructor(private readonly clock: Clock) {}

  /** When no earlier lease can be left. `epoch` must come from a reply that a majority stood behind. */
  settlesAt(epoch: string): number {
    if (epoch !== this.epoch) {
      this.epoch = epoch;
      this.firstSeenAt = this.clock.now();
    }
    return this.firstSeenAt + LEASE_MS;
  }
}
