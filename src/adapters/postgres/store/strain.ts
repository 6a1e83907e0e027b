import type { Clock } from '../../../index.js';

/** A renewal that takes this much longer than the quickest one has met a busy server, and not a distant one. */
const SLOW_MS = 100;
const SMALLEST_SHARE = 1 / 8;
const DOUBLES_EVERY_MS = 2000;
/** After a failover the server may be further away for good, and the quickest renewal no longer a fair measure. */
const QUICKEST_LASTS_MS = 300_000;

/**
 * The share of `maxLoads` that the database can take, judged by the renewals. A database that is too busy to renew the
 * leases would end every hit, and get more load still.
 */
export class Strain {
  private quickest = { ms: 0, at: Number.NEGATIVE_INFINITY };
  private lowered = { share: 1, at: Number.NEGATIVE_INFINITY };

  constructor(private readonly clock: Clock) {}

  /** It recovers with time alone, so a server that is away holds back no origin. */
  get loadShare(): number {
    const { share, at } = this.lowered;
    return Math.min(1, share * 2 ** ((this.clock.now() - at) / DOUBLES_EVERY_MS));
  }

  noteRenewal(tookMs: number): void {
    const now = this.clock.now();
    if (tookMs <= this.quickest.ms || now - this.quickest.at >= QUICKEST_LASTS_MS)
      this.quickest = { ms: tookMs, at: now };
    if (tookMs < this.quickest.ms + SLOW_MS) return;
    this.lowered = { share: Math.max(SMALLEST_SHARE, this.loadShare / 2), at: now };
  }
}
