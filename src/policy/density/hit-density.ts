import type { Policy } from '../policy.js';
import { NONE } from '../queues.js';
import { CostTrust, costLevelOf } from './costs.js';
import { isBurst, NEVER_REUSED, nextHabit, returnsOf } from './habits.js';
import { History, NOT_FOUND } from './history.js';
import { logOf, OCTAVE, wholeFromLog } from './log-scale.js';
import {
  costLevelIn,
  HABIT_MASK,
  HASH,
  LAST_READ,
  logWeightIn,
  offsetOf,
  PROVEN,
  packState,
  Residents,
  STATE,
  standingIn,
  TENANT,
} from './residents.js';
import { ReuseModel } from './reuse-model.js';
import { TenantShield } from './tenant-shield.js';
import { TICK_MASK } from './ticks.js';

/** Residents that the hand offers for each eviction. */
const SWEEP = 16;
/** The hand stops after this many slots if it has any candidate, however many were free or shielded. */
const LONGEST_SWEEP = 2048;
/** The latest newcomers are candidates too, at doubling distances, so that a poor one leaves within a lap. */
const ARRIVALS = 1024;
const ARRIVAL_STEP = 1;
/** A newcomer that would displace more than this many average residents must be worth more than a victim. */
const BULKY = 8;
const MOST_SAMPLES = 1;
const REFIT_SHARE = 0.1;
const REFIT_MIN = 32;
const REFIT_AGE = 40;
const REFIT_MAX = 4096;
const RETURN_FAVOUR = 0.5;
const PROVEN_FAVOUR = 0.5;

/** Above any score: a shielded resident goes only when there is no other. */
const SHIELDED = 2 ** 20;
const FREE = 2 ** 24;

/** The model errs when traffic changes, and what has paid before is then the safer bet. By standing. */
const FAVOUR = Int16Array.from({ length: 2 * PROVEN }, (_, standing) => {
  const returns = returnsOf(standing & HABIT_MASK);
  return OCTAVE * (RETURN_FAVOUR * Math.log2(1 + returns) + (standing & PROVEN ? PROVEN_FAVOUR : 0));
});

/**
 * The default policy. Of a few candidates it evicts the one with the least expected saving for the room it takes:
 * hits per tick, as learnt from this cache's own traffic, times cost, over weight. The measure is that of LHD
 * (Beckmann, Chen and Cidon, 2018).
 */
export class HitDensity implements Policy {
  private readonly residents = new Residents();
  private readonly model = new ReuseModel();
  private readonly costs = new CostTrust();
  private readonly shield = new TenantShield();
  /** Made at the first eviction, when it is known how many entries fit. */
  private history: History | undefined = undefined;
  private readonly arrivals = new Int32Array(ARRIVALS);
  private arrival = 0;
  private count = 0;
  private weight = 0;
  private hand = 0;
  private now = 0;
  /** Ticks since the start, up to the point where they wrap. */
  private uptime = 0;
  private exposedAt = 0;
  private sinceRefit = 0;
  private refitAfter = 0;
  private scatter = 0;
  /** Whom evictions are making room for. */
  private intruder = 0;
  private intruderReturned = false;

  touch(slot: number): void {
    const page = this.residents.page(slot);
    const at = offsetOf(slot);
    const state = page[at + STATE];
    const gap = (this.now - page[at + LAST_READ]) & TICK_MASK;
    const habit = state & HABIT_MASK;
    this.model.reused(habit, gap);
    page[at + STATE] = (state - habit) | nextHabit(habit, gap, this.count) | (isBurst(gap, this.count) ? 0 : PROVEN);
    page[at + LAST_READ] = this.tick();
  }

  /** Readers that share one load are one use, which `insert` counts. */
  miss(): void {}

  admit(hash: number, weight: number, cost: number, tenant: number): boolean {
    const { history } = this;
    const record = history === undefined ? NOT_FOUND : history.find(hash);
    this.intruder = tenant;
    this.intruderReturned = record !== NOT_FOUND;
    if (weight * this.count <= BULKY * this.weight) return true;

    const victim = this.score(this.choose());
    const gap = history === undefined || record === NOT_FOUND ? Infinity : history.age(record, this.now);
    const costLevel = costLevelOf(cost);
    // A key that keeps coming back speaks for itself, sooner than the model can learn it.
    const hits = Math.max(this.model.density(NEVER_REUSED, 0), logOf(1 / (gap + 1)));
    if (hits + this.costs.expected(costLevel) - logWeightOf(weight) >= victim) return true;
    const habit = this.recall(hash, costLevel);
    this.fittedHistory().remember(hash, habit, costLevel, this.now, this.tick());
    this.observe();
    return false;
  }

  evict(): number {
    const slot = this.choose();
    this.fittedHistory();
    this.remove(slot);
    return slot;
  }

  insert(slot: number, hash: number, weight: number, cost: number, tenant: number): void {
    const costLevel = costLevelOf(cost);
    const state = packState(this.recall(hash, costLevel), logWeightOf(weight), costLevel);
    this.residents.reserve(slot);
    const page = this.residents.page(slot);
    const at = offsetOf(slot);
    page[at + LAST_READ] = this.tick();
    page[at + STATE] = state;
    page[at + HASH] = hash;
    page[at + TENANT] = tenant;
    this.arrival = (this.arrival + 1) % ARRIVALS;
    this.arrivals[this.arrival] = slot;
    this.intruder = tenant;
    this.shield.arrived(tenant);
    this.account(state, tenant, 1);
    this.observe();
  }

  update(slot: number, weight: number, cost: number): void {
    this.touch(slot);
    const page = this.residents.page(slot);
    const at = offsetOf(slot);
    const before = page[at + STATE];
    const after = packState(standingIn(before), logWeightOf(weight), costLevelOf(cost));
    page[at + STATE] = after;
    this.intruder = page[at + TENANT];
    this.intruderReturned = false;
    this.account(before, this.intruder, -1);
    this.account(after, this.intruder, 1);
    this.costs.reloaded(costLevelIn(before), costLevelIn(after));
  }

  remove(slot: number): void {
    const page = this.residents.page(slot);
    const at = offsetOf(slot);
    const state = page[at + STATE];
    page[at + STATE] = 0;
    this.account(state, page[at + TENANT], -1);
    this.history?.remember(page[at + HASH], state & HABIT_MASK, costLevelIn(state), page[at + LAST_READ], this.now);
  }

  private tick(): number {
    const { now } = this;
    this.now = (now + 1) & TICK_MASK;
    return now;
  }

  private account(state: number, tenant: number, sign: number): void {
    const weight = sign * wholeFromLog(logWeightIn(state));
    this.count += sign;
    this.weight += weight;
    this.shield.account(tenant, weight);
  }

  /** Takes a key out of the history, learning from its return, and gives its habit from now on. */
  private recall(hash: number, costLevel: number): number {
    const { history } = this;
    const record = history === undefined ? NOT_FOUND : history.find(hash);
    if (history === undefined || record === NOT_FOUND) return NEVER_REUSED;
    const habit = history.habit(record);
    const gap = history.age(record, this.now);
    this.model.reused(habit, gap);
    this.costs.reloaded(history.costLevel(record), costLevel);
    history.forget(record);
    return nextHabit(habit, gap, this.count);
  }

  /** Under a byte limit the number of residents drifts. The history starts afresh when it is far off. */
  private fittedHistory(): History {
    const { history, count } = this;
    if (history !== undefined && count <= 2 * history.residents && 4 * count + 256 >= history.residents) return history;
    this.history = new History(count, this.model);
    return this.history;
  }

  private worth(state: number, age: number): number {
    const hits = this.model.density(state & HABIT_MASK, age) + FAVOUR[standingIn(state)];
    return hits + this.costs.expected(costLevelIn(state)) - logWeightIn(state);
  }

  private score(slot: number): number {
    const page = this.residents.page(slot);
    const at = offsetOf(slot);
    const state = page[at + STATE];
    if (state === 0) return FREE;
    const worth = this.worth(state, (this.now - page[at + LAST_READ]) & TICK_MASK);
    const owner = page[at + TENANT];
    if (owner === this.intruder || (state & HABIT_MASK) === NEVER_REUSED) return worth;
    return this.shield.protects(owner, this.intruder, this.intruderReturned) ? worth + 2 * SHIELDED : worth;
  }

  private choose(): number {
    if (this.sinceRefit >= this.refitAfter) this.refit();
    let victim = NONE;
    let least = FREE;
    const farthest = Math.min(ARRIVALS, this.count >> 2);
    for (let distance = 1; distance <= farthest; distance <<= ARRIVAL_STEP) {
      const slot = this.arrivals[(this.arrival + 1 - distance) & (ARRIVALS - 1)];
      const score = this.score(slot);
      if (score < least) {
        victim = slot;
        least = score;
      }
    }
    const { end } = this.residents;
    const longest = Math.min(end, LONGEST_SWEEP);
    let slot = this.hand;
    for (let step = 0; step < SWEEP || (least >= SHIELDED && step < longest) || victim === NONE; step++) {
      slot = slot + 1 < end ? slot + 1 : 0;
      const score = this.score(slot);
      if (score < least) {
        victim = slot;
        least = score;
      }
    }
    this.hand = slot;
    return victim;
  }

  /** Tells the model, from a sample, what keys have been waiting for a reuse since the last call. */
  private observe(): void {
    const { now, residents } = this;
    const ticks = (now - this.exposedAt) & TICK_MASK;
    this.exposedAt = now;
    this.uptime = Math.min(this.uptime + ticks, TICK_MASK);
    this.sinceRefit += ticks;
    const samples = Math.min(ticks, MOST_SAMPLES);
    const share = (ticks * residents.end) / samples;
    for (let left = samples; left > 0; left--) {
      // Steps of the golden ratio cover the slots evenly.
      this.scatter = (this.scatter + 0x9e3779b9) | 0;
      const slot = ((this.scatter >>> 0) * residents.end * 2 ** -32) | 0;
      const page = residents.page(slot);
      const at = offsetOf(slot);
      const state = page[at + STATE];
      if (state !== 0) this.model.exposed(state & HABIT_MASK, (now - page[at + LAST_READ]) & TICK_MASK, share);
    }
    this.history?.expose(samples, ticks, now);
  }

  private refit(): void {
    this.model.refit(this.count, this.uptime, Math.min(this.sinceRefit, this.refitAfter));
    this.sinceRefit = 0;
    this.refitAfter = Math.max(REFIT_MIN, REFIT_SHARE * this.count, Math.min(this.uptime / REFIT_AGE, REFIT_MAX));
  }
}

function logWeightOf(weight: number): number {
  return weight > 1 ? logOf(weight) : 0;
}
