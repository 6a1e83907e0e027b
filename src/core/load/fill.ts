import { AsyncResource } from 'node:async_hooks';
import type { DefinitionCore } from '../core.js';
import type { Maybe } from '../maybe.js';
import type { Partition } from '../memory/shelf.js';
import type { ErrorClass } from '../model/decision.js';
import type { Entry } from '../model/entry.js';
import { SafehitError } from '../model/errors.js';
import type { Parts } from '../model/part.js';
import type { TagId } from '../model/tags.js';
import type { FillLease, SharedRead } from '../tier.js';
import { Alarm } from './alarms.js';
import type { Batch } from './batch.js';
import { claim } from './claim.js';
import { Load } from './load.js';
import { Passage } from './passage.js';
import type { Loaded } from './seal.js';
import { settleFailure, settleValue } from './settle.js';

/** What the read that starts a fill gives it. */
export interface FillRequest {
  readonly parts: Parts;
  readonly context: unknown;
  /** What the authority said before the load. */
  readonly revisions: string | undefined;
  readonly previous: Entry | undefined;
  /** What the read saw in the shared tier, if it looked. */
  readonly sighted: SharedRead | undefined;
  readonly batch: Batch | undefined;
  /** How many loads are waiting for this one, one inside the other. */
  readonly depth: number;
}

/** `cached` stores its value. `private` does not. `bypass` is a plain call, outside the origin's limits too. */
export type FillMode = 'cached' | 'private' | 'bypass';

export type FillResult =
  | Loaded
  | {
      readonly kind: 'failed';
      readonly error: unknown;
      readonly errorClass: ErrorClass;
      /** `undefined` if the fill never reached the origin. */
      readonly load: Load | undefined;
    }
  /** Nothing to hand out: the waiters start again. */
  | { readonly kind: 'again'; readonly because: 'filled-elsewhere' | 'revision-moved' };

/** The work of getting one identity's value: a lease, a turn at the origin, and a load, or several after takeovers. */
export class Fill {
  /** Never rejects. */
  readonly done: Promise<FillResult>;
  finished = false;
  waiters = 0;
  /** It started with no waiter. */
  background = false;
  /** The load whose result counts. Any other is fenced off. */
  load: Load | undefined = undefined;
  /**
   * The engine's sequence numbers when the fill was made, when `load` began, and when the authority was asked again at
   * its end. A read whose ticket is lower began earlier.
   */
  readonly created: number;
  begun = Infinity;
  confirming = Infinity;
  /** Whether later reads of the identity find this fill. */
  registered = false;
  /** A later read found it out of date, and started its own. */
  superseded = false;
  /** A loader is waiting for it. */
  needed: boolean;
  lease: FillLease | undefined = undefined;
  /** It is the only load among all processes, or found that none was needed. */
  coordinated = false;
  passage: Passage | undefined = undefined;
  idempotencyKey: string | undefined = undefined;
  resource: TagId = 0;
  readonly request: Pick<FillRequest, 'parts' | 'context' | 'batch' | 'depth'>;
  /** These three are copied from the request: a read that gives up looks again, and changes its own. */
  readonly sighted: SharedRead | undefined;
  readonly revisions: string | undefined;
  previous: Entry | undefined;
  /** Waiters that want to hear of a partial result. */
  listeners: Set<(load: Load) => void> | undefined = undefined;
  readonly declaredTags: readonly TagId[];
  private resolve!: (result: FillResult) => void;
  private readonly alarm = new Alarm(this);
  private claiming: AbortController | undefined = undefined;
  private takeOver: (() => void) | undefined = undefined;
  private timeoutAt = Infinity;
  private leaseMs: number;

  constructor(
    readonly core: DefinitionCore,
    readonly partition: Partition,
    request: FillRequest,
    readonly hash: number,
    readonly mode: FillMode,
  ) {
    this.declaredTags = core.declaredTags(request.parts);
    this.created = ++core.engine.sequence;
    this.request = request;
    this.sighted = request.sighted;
    this.revisions = request.revisions;
    this.previous = request.previous;
    this.needed = request.depth > 0;
    this.leaseMs = mode === 'cached' ? core.contract.lease : Infinity;
    this.done = new Promise((resolve) => {
      this.resolve = resolve;
    });
  }

  start(): void {
    const { core, request } = this;
    this.background = this.waiters === 0;
    core.fills.opened(this);
    try {
      if (this.mode !== 'bypass') core.backoff?.check(request.parts, this.hash);
      const turn = this.mode === 'cached' && core.tier !== undefined ? this.coordinate() : this.queue();
      if (turn === undefined) {
        this.begin();
        return;
      }
      this.setAlarm(core.engine.clock.now() + core.contract.loadTimeout);
      turn.then(
        () => this.begin(),
        (error: unknown) => settleFailure(this, undefined, error),
      );
    } catch (error) {
      settleFailure(this, undefined, error);
    }
  }

  need(): void {
    this.needed = true;
    this.passage?.need();
  }

  join(): void {
    if (this.waiters++ === 0 && this.alarm.isSet) this.setAlarm(this.alarm.at);
  }

  /** A load that nobody waits for is aborted, unless it is a refresh. */
  leave(): void {
    if (--this.waiters > 0 || this.finished) return;
    if (!this.core.engine.refreshes.has(this)) this.abandon();
    else if (this.alarm.isSet) this.setAlarm(this.alarm.at);
  }

  abandon(): void {
    if (this.finished) return;
    const error = new SafehitError('SAFEHIT_LOAD_ABANDONED', `${this.core.name}: nobody waits for this load any more.`);
    const { core, load } = this;
    if (load?.running) {
      core.counters.unknownOutcomes++;
      // Many drivers ignore the signal. The origin is still at work then, so the seat is still taken.
      if (load.call === undefined) this.passage?.linger(this.timeoutAt - core.engine.clock.now());
    }
    this.finish({ kind: 'failed', error, errorClass: 'unknown', load });
    load?.abort(error);
  }

  /** The loader is being called. The load's time and lease run from here. */
  reachOrigin(load: Load, now: number): void {
    load.running = true;
    if (this.timeoutAt === Infinity) this.timeoutAt = now + this.core.contract.loadTimeout;
    this.watch(now);
  }

  renew(load: Load): void {
    if (load === this.load && this.leaseMs < Infinity) this.watch(this.core.engine.clock.now());
  }

  announce(load: Load): void {
    if (load === this.load) for (const listener of this.listeners ?? []) listener(load);
  }

  /** The wait for a turn, the lease or the load's own time has run out. */
  ring(now: number): void {
    const { core, load } = this;
    const limit = `its loadTimeout of ${core.contract.loadTimeout} ms`;
    if (this.timeoutAt === Infinity) {
      const message = `${core.name}: a load did not get its turn within ${limit}; the origin is too slow, or loaders wait for each other without ctx.get.`;
      const error = new SafehitError('SAFEHIT_OVERLOADED', message);
      settleFailure(this, load, error);
      load?.abort(error);
      return;
    }
    const timedOut = now >= this.timeoutAt;
    const message = `${core.name}: a load overran ${timedOut ? limit : 'its lease'}; whether the origin did the work is unknown.`;
    const error = new SafehitError('SAFEHIT_LOAD_TIMEOUT', message);
    core.counters.unknownOutcomes++;
    if (timedOut) settleFailure(this, load, error);
    else {
      // Each successor gets twice as long, or an origin slower than the lease would never be heard.
      this.leaseMs *= 2;
      this.takeOver?.();
    }
    load?.abort(error);
  }

  /** Nothing of the origin's is being waited for any more. */
  stopLoading(): void {
    this.load = undefined;
    this.core.engine.alarms.clear(this.alarm);
    if (this.request.batch === undefined && !this.passage?.lingers) this.passage?.leave();
  }

  releaseLease(drop = false): Promise<void> | undefined {
    const released = this.core.fills.takeLease(this)?.release(drop);
    if (released !== undefined) this.core.engine.background(released);
    return released;
  }

  finish(result: FillResult): void {
    if (this.finished) return;
    this.finished = true;
    this.stopLoading();
    this.claiming?.abort();
    if (this.lease !== undefined) this.releaseLease();
    this.core.fills.closed(this);
    this.resolve(result);
  }

  private async coordinate(): Promise<void> {
    const { tier, fills } = this.core;
    this.claiming = new AbortController();
    this.request.batch?.claim(1);
    const lease = tier && (await claim(this, tier, this.claiming.signal));
    this.request.batch?.claim(-1);
    this.claiming = undefined;
    this.coordinated = lease !== undefined;
    if (lease === 'needless') return this.finish({ kind: 'again', because: 'filled-elsewhere' });
    if (lease !== undefined) fills.giveLease(this, lease);
    if (this.finished || this.superseded) this.releaseLease();
    if (!this.finished) await this.queue();
  }

  private queue(): Maybe<void> {
    if (this.mode === 'bypass' || this.request.batch !== undefined) return undefined;
    this.passage = new Passage(this.core, this.partition.tenant, this.needed);
    return this.passage.enter();
  }

  private begin(): void {
    if (this.finished) return;
    const { core, request } = this;
    const { engine, contract } = core;
    const now = engine.clock.now();
    if (this.load === undefined) {
      if (this.mode !== 'bypass') core.counters.fillEpisodes++;
      // A takeover comes from a timer, and must run in the async context of the read whose load it repeats.
      if (this.leaseMs < Infinity) this.takeOver = AsyncResource.bind(() => this.begin());
    }
    if (this.mode !== 'bypass') core.counters.fillAttempts++;
    const load = new Load(this, now, engine.log.position);
    this.load = load;
    this.begun = ++engine.sequence;
    if (request.batch === undefined) this.reachOrigin(load, now);
    else this.setAlarm(Math.min(this.timeoutAt, now + contract.loadTimeout));
    let outcome: unknown;
    try {
      outcome =
        request.batch?.add(load) ??
        core.callOrigin(this, () => contract.load(contract.schema.args(request.parts), load));
    } catch (error) {
      outcome = Promise.reject(error);
    }
    Promise.resolve(outcome).then(
      (value) => settleValue(this.ended(load), value),
      (error: unknown) => settleFailure(this, this.ended(load), error),
    );
  }

  private ended(load: Load): Load {
    load.running = false;
    if (this.passage?.lingers && load.call === undefined) this.passage.leave();
    return load;
  }

  private watch(now: number): void {
    this.setAlarm(Math.min(this.timeoutAt, now + this.leaseMs));
  }

  /** Only a read that waits keeps the process alive. */
  private setAlarm(at: number): void {
    this.alarm.background = this.waiters === 0;
    this.core.engine.alarms.set(this.alarm, at);
  }
}
