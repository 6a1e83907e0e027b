/** Reminders that arrive within this time are about the same delay. */
const SLOT_MS = 100;
/** Of one slot. However long a single stall is, it is not enough. */
const MOST_AT_ONCE = 10;
const LIMIT = 15;
const WINDOW_MS = 10_000;
const SHORTEST_REST_MS = 15_000;
const LONGEST_REST_MS = 120_000;

interface Slot {
  readonly at: number;
  readonly byWriter: Map<string, number>;
  weight: number;
}

/**
 * Decides when a member has been late so often that it should rest. A member cannot tell its own slowness from the
 * log's, so it goes by the writers, which send a reminder for every 100 ms that they wait for it and not for the rest.
 */
export class Lateness {
  private slots: Slot[] = [];
  private restMs = 0;
  private restedUntil = Number.NEGATIVE_INFINITY;

  /** How long to rest from `now` on, or 0. */
  remind(writer: string, now: number): number {
    this.slots = this.slots.filter(({ at }) => now - at < WINDOW_MS);
    let slot = this.slots.at(-1);
    if (slot === undefined || now - slot.at >= SLOT_MS) {
      slot = { at: now, byWriter: new Map(), weight: 0 };
      this.slots.push(slot);
    }
    // Writers wait side by side, so their number adds nothing to the delay.
    const count = (slot.byWriter.get(writer) ?? 0) + 1;
    slot.byWriter.set(writer, count);
    slot.weight = Math.min(MOST_AT_ONCE, Math.max(slot.weight, count));
    if (this.slots.reduce((sum, { weight }) => sum + weight, 0) < LIMIT) return 0;

    // Each return of a member that is still late costs the writers some seconds.
    const isRelapse = now - this.restedUntil < LONGEST_REST_MS;
    this.restMs = isRelapse ? Math.min(LONGEST_REST_MS, 2 * this.restMs) : SHORTEST_REST_MS;
    this.restedUntil = now + this.restMs;
    this.slots = [];
    return this.restMs;
  }
}
