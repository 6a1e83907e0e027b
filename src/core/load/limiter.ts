import type { Clock } from '../clock.js';
import { SafehitError } from '../model/errors.js';

/** A queue is long once it holds more than a round of loads, and its oldest has waited this long. */
const LONG_WAIT_MS = 100;

/** A call that wants a permit. */
export interface Applicant {
  /** Whether every caller's deadline will have passed by the time that the load can end. */
  isHopeless(now: number): boolean;
  refuse(error: SafehitError): void;
}

/** Permits that wait, oldest first. */
class Queue {
  size = 0;
  oldest: Permit | undefined = undefined;
  newest: Permit | undefined = undefined;

  push(permit: Permit): void {
    permit.older = this.newest;
    if (this.newest === undefined) this.oldest = permit;
    else this.newest.newer = permit;
    this.newest = permit;
    this.size++;
  }

  remove(permit: Permit): void {
    if (permit.older === undefined) this.oldest = permit.newer;
    else permit.older.newer = permit.newer;
    if (permit.newer === undefined) this.newest = permit.older;
    else permit.newer.older = permit.older;
    permit.older = permit.newer = undefined;
    this.size--;
  }
}

/**
 * A limit on calls at a time, with a bounded queue.
 *
 * A loader that waits for a nested read keeps its permit, so loaders could take them all and wait for loads queued
 * behind them. Those loads are therefore `needed`: they go first, and holders that are blocked on a nested read do not
 * count against them.
 */
export class Semaphore {
  running = 0;
  blocked = 0;
  readonly waiting = new Queue();
  readonly needed = new Queue();

  constructor(
    private readonly clock: Clock,
    private readonly limit: number,
    private readonly maxQueue: number,
    private readonly owner: string,
    /** A struggling server of the log may ask for fewer calls. */
    private readonly tier?: { readonly loadShare?: number },
  ) {}

  admits(needed: boolean): boolean {
    return this.running - (needed ? this.blocked : 0) < this.limit * (this.tier?.loadShare ?? 1);
  }

  checkRoom(): void {
    const queued = this.waiting.size + this.needed.size;
    if (queued < this.maxQueue) return;
    const message = `${this.owner} has ${this.running} loads running and ${queued} queued; raise maxLoads or maxQueue, or shed load.`;
    throw new SafehitError('SAFEHIT_OVERLOADED', message);
  }

  grant(): void {
    while (this.needed.oldest !== undefined && this.admits(true)) this.needed.oldest.retry();
    while (this.waiting.size > 0 && this.admits(false)) this.next().retry();
  }

  /** In a long queue the oldest callers are about to give up, and serving in order would fail them all. */
  private next(): Permit {
    const { waiting } = this;
    const now = this.clock.now();
    const oldest = waiting.oldest as Permit;
    if (waiting.size <= this.limit || now - oldest.queuedAt < LONG_WAIT_MS) return oldest;
    // The last one always runs, or the origin's time would never be measured again.
    while (waiting.size > 1 && waiting.oldest?.applicant.isHopeless(now)) {
      const message = `${this.owner} has so many loads queued that this one could not end within its read's timeout.`;
      waiting.oldest.refuse(new SafehitError('SAFEHIT_OVERLOADED', message));
    }
    return waiting.newest as Permit;
  }
}

/** One call's right to use the origin, under its definition's semaphore and its tenant's. It takes all at once or none. */
export class Permit {
  older: Permit | undefined = undefined;
  newer: Permit | undefined = undefined;
  queuedAt = 0;
  private state: 'new' | Queue | 'held' | 'ended' = 'new';
  private nestedReads = 0;
  private wake: (() => void) | undefined = undefined;

  constructor(
    private readonly semaphores: readonly Semaphore[],
    private readonly gauges: { loadsRunning: number; loadsQueued: number },
    readonly applicant: Applicant,
    private needed: boolean,
  ) {}

  /** `undefined` if it is held at once. Else the caller resumes in its own async context, not in the one that made room. */
  acquire(clock: Clock): Promise<void> | undefined {
    const full = this.full();
    full?.checkRoom();
    this.enter(full);
    if (full === undefined) return undefined;
    this.queuedAt = clock.now();
    return new Promise((resolve) => {
      this.wake = resolve;
    });
  }

  retry(): void {
    this.leaveQueue();
    this.enter(this.full());
  }

  /** A loader has come to wait for this call. */
  need(): void {
    if (this.needed) return;
    this.needed = true;
    if (this.state instanceof Queue) this.retry();
  }

  /** `change` is 1 when its loader begins to wait for a nested read, and -1 when that ends. */
  block(change: 1 | -1): void {
    if (this.state !== 'held') return;
    this.nestedReads += change;
    if (this.nestedReads !== (change === 1 ? 1 : 0)) return;
    for (const semaphore of this.semaphores) semaphore.blocked += change;
    for (const semaphore of this.semaphores) semaphore.grant();
  }

  refuse(error: SafehitError): void {
    this.release();
    this.applicant.refuse(error);
  }

  release(): void {
    const wasHeld = this.state === 'held';
    this.leaveQueue();
    this.state = 'ended';
    if (!wasHeld) return;
    this.gauges.loadsRunning--;
    for (const semaphore of this.semaphores) {
      semaphore.running--;
      if (this.nestedReads > 0) semaphore.blocked--;
    }
    for (const semaphore of this.semaphores) semaphore.grant();
  }

  private full(): Semaphore | undefined {
    for (const semaphore of this.semaphores) if (!semaphore.admits(this.needed)) return semaphore;
    return undefined;
  }

  private enter(full: Semaphore | undefined): void {
    if (full === undefined) {
      this.state = 'held';
      this.gauges.loadsRunning++;
      for (const semaphore of this.semaphores) semaphore.running++;
      this.wake?.();
    } else {
      this.state = this.needed ? full.needed : full.waiting;
      this.state.push(this);
      this.gauges.loadsQueued++;
    }
  }

  private leaveQueue(): void {
    if (!(this.state instanceof Queue)) return;
    this.state.remove(this);
    this.gauges.loadsQueued--;
  }
}
