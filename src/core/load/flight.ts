import type { Batch } from '../batch.js';
import { Alarm } from '../deadline.js';
import type { Watcher } from '../engine.js';
import type { Entries } from '../entries.js';
import { andThen, type Maybe } from '../maybe.js';
import type { Tenant } from '../memory/tenants.js';
import type { Entry } from '../model/entry.js';
import { classify } from '../model/error-class.js';
import { SafehitError } from '../model/errors.js';
import { GONE } from '../model/log.js';
import type { TagId } from '../model/tags.js';
import { callbackOverdue } from '../revisions.js';
import type { FillLease, SharedRead, SharedTier } from '../tier.js';
import { commit, dropStored, type Fence, type Outcome, sealError, sealValue } from './commit.js';
import { Load, type LoadOwner, type LoadRequest, type Outer } from './load.js';
import { type Call, type Member, type Origin, turnMissed } from './origin.js';

type State =
  /** For the identity's older loads, for the fill lease, or for its batch. */
  | { readonly step: 'waiting'; readonly claim?: AbortController }
  | { readonly step: 'queued'; readonly call: Call }
  /** Any other load is fenced off. `borrowed`: it runs in the async context of another flight's read. */
  | { readonly step: 'loading'; readonly call: Call; readonly load: Load; readonly borrowed: boolean }
  | { readonly step: 'committing'; readonly load: Load }
  | { readonly step: 'ended' };

const WAITING: State = { step: 'waiting' };
const ENDED: State = { step: 'ended' };
const UNSHARED: Outcome = { kind: 'again', because: 'unshared' };

/** A place in a batch, which waits a moment for the flight that may take it. */
export interface Reservation {
  readonly batch: Batch<Member>;
  readonly cancel: () => void;
}

/** The list of one definition's flights, as a flight sees it. */
export interface Registry {
  /** Later reads must not join it. */
  withdraw(flight: Flight): void;
  supersede(flight: Flight): void;
}

/** The work of getting one identity's value: the fill lease, a call to the origin or several after takeovers, the commit. */
export class Flight implements Member, LoadOwner, Fence, Watcher {
  /** For the read that started it. It never rejects. */
  readonly done: Promise<Outcome>;
  readonly declaredTags: readonly TagId[];
  /** The engine's sequence number when the authority's answer was taken. */
  asked: number;
  waiters = 0;
  deadline: number;
  turnBy: number | undefined = undefined;
  superseded = false;
  /** A caller has given up on it. */
  doubted = false;
  /** It is the only load among all processes, or found that none was needed. */
  coordinated = false;
  lease: FillLease | undefined = undefined;
  /** Also after its end. */
  lastLoad: Load | undefined = undefined;
  outers: Map<object, Outer> | undefined = undefined;
  /** For the steps that no call watches over. */
  private alarm: Alarm | undefined = undefined;
  private state: State = WAITING;
  private settle!: (outcome: Outcome) => void;
  /** For the reads that joined it, who can be sent away early. */
  private others: { readonly done: Promise<Outcome>; readonly settle: (outcome: Outcome) => void } | undefined =
    undefined;
  private listeners: Map<object, (load: Load) => void> | undefined = undefined;
  /** It goes on with no waiter, also before it has reached the origin. */
  private isRefresh: boolean;
  private key: string | undefined = undefined;
  private readonly entries: Entries;

  constructor(
    private readonly origin: Origin,
    private readonly registry: Registry,
    public request: LoadRequest,
    readonly tenant: Tenant,
  ) {
    this.entries = origin.entries;
    this.declaredTags = this.entries.declaredTags(request.parts);
    this.asked = this.entries.engine.next();
    this.entries.engine.memory.tenants.startLoad(tenant);
    this.isRefresh = request.background;
    this.deadline = request.background ? Infinity : -Infinity;
    this.done = new Promise((resolve) => {
      this.settle = resolve;
    });
  }

  get isFenced(): boolean {
    return this.superseded || this.hasEnded;
  }

  get hasEnded(): boolean {
    return this.state === ENDED;
  }

  get needed(): boolean {
    return this.outers !== undefined;
  }

  get call(): Call | undefined {
    return this.state.step === 'loading' || this.state.step === 'queued' ? this.state.call : undefined;
  }

  get load(): Load | undefined {
    return this.state.step === 'loading' || this.state.step === 'committing' ? this.state.load : undefined;
  }

  get idempotencyKey(): string {
    this.key ??= this.entries.engine.clock.token();
    return this.key;
  }

  /** `turn` is there if the identity has too many older loads running. */
  start(turn: Promise<void> | undefined, sighted: SharedRead | undefined, reservation: Reservation | undefined): void {
    const tier = this.request.mode === 'cached' ? this.entries.tier : undefined;
    if (this.isRefresh) this.keepGoing();
    if (turn === undefined && tier === undefined) this.callOrigin(reservation);
    else void this.coordinate(turn, tier, sighted).then(() => this.callOrigin(reservation));
  }

  /** `deadline` is the waiter's own, and `outer` the loads that it reads for. */
  join(waiter: object, isStarter: boolean, deadline: number, outer: Outer | undefined): Promise<Outcome> {
    if (this.waiters++ === 0) this.attend(1);
    this.deadline = Math.max(this.deadline, deadline);
    if (outer !== undefined) {
      this.outers ??= new Map();
      this.outers.set(waiter, outer);
      outer.loads[0].call.block(1);
      this.call?.need();
    }
    if (isStarter) return this.done;
    if (this.others === undefined) {
      let settle!: (outcome: Outcome) => void;
      this.others = { done: new Promise((resolve) => (settle = resolve)), settle };
    }
    return this.others.done;
  }

  /** A load that has reached the origin goes on without waiters: throwing its result away would keep an overload alive. */
  leave(waiter: object, gaveUp: boolean): void {
    this.listeners?.delete(waiter);
    this.outers?.get(waiter)?.loads[0].call.block(-1);
    this.outers?.delete(waiter);
    this.doubted ||= gaveUp;
    if (--this.waiters > 0 || this.hasEnded) return;
    const { engine } = this.entries;
    const { mode, hooks } = this.request;
    this.attend(-1);
    const canBeStored = mode === 'cached' && !this.superseded && this.load?.shared !== false && engine.isOpen;
    if (!canBeStored || !(this.isRefresh || (this.load !== undefined && !hooks?.hangUp))) this.abandon();
    else if (!engine.watchers.has(this)) {
      engine.watchers.add(this);
      engine.background(this.done);
    }
  }

  /** Makes it a background refresh. */
  keepGoing(): void {
    this.isRefresh = true;
    this.deadline = Infinity;
    this.entries.engine.watchers.add(this);
    this.entries.engine.refreshing(this.done);
  }

  /** A later read has a newer answer of the authority's, and the load has not begun. */
  revise(revisions: string | undefined): void {
    this.request = { ...this.request, revisions, previous: undefined };
    this.asked = this.entries.engine.next();
  }

  /** `listener` hears what the loader publishes, until `waiter` leaves. */
  listen(waiter: object, listener: (load: Load) => void): void {
    this.listeners ??= new Map();
    this.listeners.set(waiter, listener);
    if (this.load?.partial !== undefined) listener(this.load);
  }

  /** By the tags known so far. */
  isInvalidated(): boolean {
    return this.load !== undefined && this.entries.staleSince(this.request.parts, this.load) === GONE;
  }

  /** Its waiters, who came before the change, still get their answer. Nobody else does, and nothing is stored. */
  fence(): void {
    this.superseded = true;
    this.releaseLease(false);
    if (this.waiters === 0) this.abandon();
  }

  review(): void {
    if (this.lease !== undefined && this.isInvalidated()) this.registry.supersede(this);
  }

  stop(): void {
    this.releaseLease(false);
    if (this.waiters === 0) this.abandon();
  }

  takeLease(): FillLease | undefined {
    const { lease } = this;
    this.lease = undefined;
    return lease;
  }

  isCurrent(load: Load): boolean {
    return this.load === load;
  }

  unshare(load: Load): void {
    const { state } = this;
    if (state.step !== 'loading' || state.load !== load) return;
    this.registry.withdraw(this);
    this.releaseLease(true);
    this.others?.settle(UNSHARED);
    if (state.borrowed) this.finish(UNSHARED);
  }

  announce(load: Load): void {
    if (this.isCurrent(load)) for (const listener of this.listeners?.values() ?? []) listener(load);
  }

  queue(call: Call): void {
    this.state = { step: 'queued', call };
  }

  begin(call: Call, now: number, borrowed: boolean): Load {
    const { entries } = this;
    const load = new Load(entries, this.request, this, call, now, entries.engine.log.position, entries.engine.next());
    this.state = { step: 'loading', call, load, borrowed };
    this.lastLoad = load;
    return load;
  }

  resolve(load: Load, value: unknown, now: number): void {
    if (this.isCurrent(load)) this.commit(load, value, undefined, now);
    else this.entries.counters.fencedFills++;
  }

  /** `load` is `undefined` when the flight never reached the origin. */
  reject(load: Load | undefined, error: unknown, mayRetry = false): void {
    if (mayRetry && this.waiters > 0) this.finish({ kind: 'again', because: 'batch-failed' });
    if (this.hasEnded) return;
    const { entries, request } = this;
    const errorClass = classify(error, entries.contract.isTransient);
    const failed = { kind: 'failed', error, errorClass, load } as const;
    entries.counters.failedFills++;
    // A batch's error may be another key's.
    const mayBeStable = load?.call.loads.length === 1 && errorClass !== 'transient' && request.mode !== 'bypass';
    const ttl = mayBeStable ? stableFor(entries, error) : undefined;
    if (load !== undefined && ttl !== undefined) this.commit(load, error, ttl, entries.engine.clock.now());
    else if (load !== undefined && errorClass === 'refused' && request.mode === 'cached') {
      this.state = { step: 'committing', load };
      andThen(dropStored(entries, request.parts, this), () => this.finish(failed));
    } else this.finish(failed);
  }

  private attend(change: 1 | -1): void {
    this.call?.attend(change);
    this.alarm?.keepAlive(change === 1);
  }

  private watch(ring: (() => void) | undefined): void {
    const { engine, contract } = this.entries;
    this.alarm?.cancel();
    this.alarm = ring && new Alarm(engine.clock, engine.clock.now() + contract.loadTimeout, ring, this.waiters > 0);
  }

  private callOrigin(reservation: Reservation | undefined): void {
    const { parts, context, mode } = this.request;
    if (this.hasEnded) reservation?.cancel();
    else if (reservation === undefined) this.origin.call([this], this);
    else {
      reservation.batch.add(mode + this.entries.contract.schema.scopeText(parts), context, this);
      reservation.cancel();
    }
  }

  private async coordinate(
    turn: Promise<void> | undefined,
    tier: SharedTier | undefined,
    sighted?: SharedRead,
  ): Promise<void> {
    const { entries } = this;
    const claim = new AbortController();
    this.state = { step: 'waiting', claim };
    this.watch(() => this.reject(undefined, turnMissed(entries)));
    this.turnBy = this.alarm?.at;
    try {
      if (turn !== undefined) await turn;
      // After a wait, what the read saw in the store is old.
      if (tier !== undefined) await this.claimLease(tier, turn === undefined ? sighted : undefined, claim.signal);
      if (!this.hasEnded) this.state = WAITING;
    } catch (error) {
      this.failClosed(undefined, error);
    } finally {
      this.watch(undefined);
    }
  }

  /** Wins the right to load among all processes. If the store is away, the load is shared in this process only. */
  private async claimLease(tier: SharedTier, seen: SharedRead | undefined, signal: AbortSignal): Promise<void> {
    const { entries } = this;
    const { engine } = entries;
    const key = entries.sharedKey(this.request.parts);
    const needless = (): void => {
      this.coordinated = true;
      this.finish({ kind: 'again', because: 'filled-elsewhere' });
    };
    // A refresh starts from a stale copy in memory, and the store may be ahead of it.
    for (let sighted = seen; !signal.aborted; sighted = undefined) {
      if (sighted === undefined) {
        sighted = await tier.read(key);
        // Without a local log, only the look that the lease is stamped from can vouch for a previous value.
        if (!engine.hasMemory) this.request = { ...this.request, previous: undefined };
        if (sighted.found && this.adoptIfNews(sighted.entry)) return needless();
      }
      const answer = await tier.claim(key, sighted.seen, signal);
      if (answer.kind === 'unavailable') return;
      if (answer.kind === 'lease') {
        this.coordinated = true;
        this.lease = answer.lease;
        if (this.hasEnded || this.superseded) this.releaseLease(false);
        else engine.watchers.add(this);
        return;
      }
      if (this.waiters > 0) return needless();
    }
  }

  private adoptIfNews(entry: Entry): boolean {
    const { entries } = this;
    const { parts, revisions, hooks } = this.request;
    const now = entries.engine.clock.now();
    const freshness = { ...entry, freshUntil: entries.refreshAt(entry) };
    if (entry.revisions !== revisions || hooks?.refuse?.(entry.value)) return false;
    if (entries.judge(parts, entry, freshness, 'held', now).outcome !== 'fresh') return false;
    entries.adopt(parts, entry, now);
    return true;
  }

  /** With `errorTtl`, `result` is an error to cache. */
  private commit(load: Load, result: unknown, errorTtl: number | undefined, now: number): void {
    this.state = { step: 'committing', load };
    let outcome: Maybe<Outcome>;
    try {
      outcome = commit(
        errorTtl === undefined ? sealValue(load, result, now) : sealError(load, result, errorTtl, now),
        this,
        now,
      );
    } catch (error) {
      this.failClosed(load, error);
      return;
    }
    if (!(outcome instanceof Promise)) this.finish(outcome);
    else {
      this.watch(() => this.failClosed(load, callbackOverdue(this.entries.contract, 'revisions')));
      outcome.then(
        (committed) => this.finish(committed),
        (error: unknown) => this.failClosed(load, error),
      );
    }
  }

  /** An error of ours or of a callback other than `load`. It never allows a stale answer. */
  private failClosed(load: Load | undefined, error: unknown): void {
    if (!this.hasEnded) this.entries.counters.failedFills++;
    this.finish({ kind: 'failed', error, errorClass: 'unknown', load });
  }

  private abandon(): void {
    const { entries, load } = this;
    const error = new SafehitError('SAFEHIT_LOAD_ABANDONED', `${entries.name}: nobody waits for this load any more.`);
    if (this.state.step === 'loading') entries.counters.unknownOutcomes++;
    this.superseded = true;
    this.finish({ kind: 'failed', error, errorClass: 'unknown', load });
  }

  private releaseLease(drop: boolean): void {
    const released = this.takeLease()?.release(drop);
    if (released !== undefined) this.entries.engine.background(released);
  }

  private finish(outcome: Outcome): void {
    const { state, call } = this;
    if (state === ENDED) return;
    const { engine } = this.entries;
    this.state = ENDED;
    this.watch(undefined);
    this.registry.withdraw(this);
    if (engine.watchers.size > 0) engine.watchers.delete(this);
    this.releaseLease(false);
    engine.memory.tenants.endLoad(this.tenant);
    this.settle(outcome);
    this.others?.settle(outcome.kind === 'loaded' && !outcome.isProtected ? UNSHARED : outcome);
    if (state.step === 'waiting') state.claim?.abort();
    if (this.waiters > 0) call?.attend(-1);
    call?.withdraw(outcome.kind === 'failed' ? outcome.error : undefined);
  }
}

/** How long `error` may be cached. A `match` that throws says that the error is not of its class. */
function stableFor({ contract }: Entries, error: unknown): number | undefined {
  try {
    return contract.stableErrors.find(({ match }) => match(error))?.ttl;
  } catch {
    return undefined;
  }
}
