import type { Clock, Timer } from '../clock.js';
import { usefulFor } from '../model/entry.js';
import type { InvalidationLog } from '../model/log.js';
import { ExpiryIndex, GROUP } from './expiry.js';
import type { Page } from './slots.js';
import type { MemoryStore } from './store.js';

/** Slots that the search for invalidated entries may look at: earned per store, and at most at once. */
const CREDIT_PER_STORE = 16;
const MAX_CREDIT = 8192;
/** While there is room, a dead entry stays this long: it explains the next miss, and it is the previous value. */
const LINGER_MS = 30_000;
const SLOTS_PER_SLICE = 4096;

/** Finds dead entries, with no timer per entry and no index per tag. */
export class Reclaimer {
  private readonly expiry = new ExpiryIndex();
  /** The sweep for invalidated entries goes round the slots, and has this many left since the last invalidation. */
  private unswept = 0;
  private sweepCursor = 0;
  private credit = MAX_CREDIT;
  /** A second round keeps cold entries ahead of the log's floor. */
  private restampCursor = 0;
  private restampDebt = 0;
  private timer: Timer | undefined = undefined;

  constructor(
    private readonly store: MemoryStore,
    private readonly clock: Clock,
    private readonly log: InvalidationLog,
  ) {}

  stored(slot: number, deadAt: number): void {
    this.expiry.note(slot, deadAt);
    this.credit = Math.min(MAX_CREDIT, this.credit + CREDIT_PER_STORE);
    if (this.timer === undefined) this.schedule(LINGER_MS);
  }

  /** Work here is constant per tag: a generation of the log is at least a quarter of the slots, and pays for a lap. */
  invalidated(tags: number): void {
    const { slots } = this.store;
    this.unswept = slots.end;
    this.log.generationSize = Math.max(this.log.generationSize, slots.end / 4);
    this.restampDebt = Math.min(slots.end, this.restampDebt + (1.25 * tags * slots.end) / this.log.generationSize);
    for (; this.restampDebt >= 1; this.restampDebt--) {
      const slot = this.restampCursor % slots.end;
      const page = slots.page(slot);
      if (page.partition(slot) !== undefined) this.store.staleSince(page, slot);
      this.restampCursor = slot + 1;
    }
  }

  /** One step of making room. Returns `false` when there is nothing more to look at for now. */
  reclaimSome(now: number): boolean {
    if (this.expiry.earliest <= now) this.reclaimGroup(now);
    else if (this.unswept > 0 && this.credit > 0) {
      this.credit--;
      this.sweepOne(now);
    } else return false;
    return true;
  }

  stop(): void {
    this.timer?.cancel();
  }

  private reclaimGroup(deadBy: number): void {
    const { slots } = this.store;
    const first = this.expiry.takeEarliest();
    for (let slot = first; slot < Math.min(first + GROUP, slots.end); slot++) {
      const page = slots.page(slot);
      if (page.partition(slot) === undefined) continue;
      const deadAt = page.freshUntil(slot) + usefulFor(page.traits(slot));
      if (deadAt <= deadBy) this.reclaim(page, slot);
      else this.expiry.note(slot, deadAt);
    }
  }

  private sweepOne(now: number): void {
    const { slots } = this.store;
    const slot = this.sweepCursor % slots.end;
    this.sweepCursor = slot + 1;
    this.unswept--;
    const page = slots.page(slot);
    if (page.partition(slot) === undefined) return;
    if (this.store.staleSince(page, slot) + usefulFor(page.traits(slot)) <= now) this.reclaim(page, slot);
  }

  private reclaim(page: Page, slot: number): void {
    const partition = page.partition(slot);
    if (partition !== undefined) partition.shelf.counters.reclaimed++;
    this.store.remove(slot);
  }

  /** The timer holds the store weakly, so that a cache that was never closed can still be collected. */
  private schedule(delayMs: number, budget?: number): void {
    this.timer = this.clock.after(delayMs, Reclaimer.task(new WeakRef(this), budget), 'background');
  }

  private static task(reclaimer: WeakRef<Reclaimer>, budget: number | undefined): () => void {
    return () => reclaimer.deref()?.tidy(budget);
  }

  /** Frees memory that nobody is asking for, in slices, and sweeps at most one lap (`budget`) per period. */
  private tidy(budget = this.store.slots.end): void {
    const now = this.clock.now();
    let work = 0;
    let left = budget;
    for (; work < SLOTS_PER_SLICE && this.expiry.earliest <= now - LINGER_MS; work += GROUP) {
      this.reclaimGroup(now - LINGER_MS);
    }
    for (; work < SLOTS_PER_SLICE && this.unswept > 0 && left > 0; work++, left--) this.sweepOne(now);
    this.timer = undefined;
    if (work >= SLOTS_PER_SLICE) this.schedule(1, left);
    else if (this.store.entries > 0) this.schedule(LINGER_MS);
  }
}
