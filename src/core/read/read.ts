import type { DefinitionCore } from '../core.js';
import { INTERNAL, type ReadSeams } from '../hooks.js';
import type { Batch } from '../load/batch.js';
import type { Fill, FillMode, FillRequest, FillResult } from '../load/fill.js';
import type { Load } from '../load/load.js';
import { checkNoCycle } from '../load/nested.js';
import { Waiter } from '../load/waiter.js';
import { andThen, type Maybe, toMaybe } from '../maybe.js';
import type { Tenant } from '../memory/tenants.js';
import type { ErrorClass, Failure, MissReason, Verdict } from '../model/decision.js';
import type { Entry } from '../model/entry.js';
import { SafehitError } from '../model/errors.js';
import type { Parts } from '../model/part.js';
import { account } from '../observe/account.js';
import { timeoutMs } from '../options/call.js';
import type { GetOptions } from '../options/definition-options.js';
import type { SharedRead } from '../tier.js';
import { mayTake, mayTakeFailure, mayTakePartial } from './handover.js';
import { lookUp } from './lookup.js';

export type ReadOptions = GetOptions & { readonly [INTERNAL]?: ReadSeams };

/** Loads that a moving revision may spoil before the read gives up. */
const MAX_REVISION_MOVES = 3;
/** Other reads' fills that a read may wait for in vain before it loads for itself. */
const MAX_ROUNDS = 8;

/** One call of `get`, from its identity to its answer. Its fields are the evidence for its decision. */
export class Read implements FillRequest {
  /** `peek` is `getIfFresh`, which cannot wait; `explain` must change nothing. */
  purpose: 'get' | 'peek' | 'explain' = 'get';
  batch: Batch | undefined = undefined;
  readonly context: unknown;
  readonly seams: ReadSeams | undefined;
  readonly depth: number;
  /** The engine's sequence number when it began. */
  readonly ticket: number;

  /** What it would fail for, if it failed now. */
  stage: Failure['reason'] = 'origin';
  bypass: 'requested' | 'predicate' | undefined = undefined;
  revisions: string | undefined = undefined;
  sighted: SharedRead | undefined = undefined;
  previous: Entry | undefined = undefined;
  /** The last stored entry that the guard turned down. */
  refused: Entry | undefined = undefined;
  missReason: MissReason = 'cold';
  /** The entry that it answers with; and the guard's verdict, if that was a stored one. */
  entry: Entry | undefined = undefined;
  hit: Verdict | undefined = undefined;
  layer: 'memory' | 'redis' | 'origin' = 'origin';
  tenant: Tenant | undefined = undefined;
  now = 0;
  result: FillResult | undefined = undefined;
  errorClass: ErrorClass | undefined = undefined;
  originDown = false;
  refreshStarted = false;
  coalesced = false;
  /** The fill that it waits for, or last did. */
  fill: Fill | undefined = undefined;

  private waiter: Waiter | undefined = undefined;
  private onPartial: ((load: Load) => void) | undefined = undefined;
  private rounds = 0;
  private revisionMoves = 0;

  constructor(
    readonly core: DefinitionCore,
    readonly parts: Parts,
    private readonly options: ReadOptions | undefined,
    /** The loads on whose behalf it reads, if it is a nested read. */
    private readonly outer?: readonly Load[],
  ) {
    this.context = options?.context;
    this.seams = options?.[INTERNAL];
    this.depth = outer === undefined ? 0 : outer[0].fill.request.depth + 1;
    this.ticket = core.engine.sequence;
  }

  /** Every step resumes in this caller's async context, so `revisions` and `authorize` never see another's. */
  async run(): Promise<unknown> {
    let undecided = this.batch;
    try {
      if (this.outer === undefined) this.core.engine.checkOpen();
      this.checkBypass();
      while (this.entry === undefined) {
        const found = this.bypass === undefined && lookUp(this);
        if (found instanceof Promise ? await this.wait(found) : found) break;
        if (this.seams?.load === false) return undefined;
        const fill = this.join();
        undecided?.decided();
        undecided = undefined;
        try {
          this.result = await this.wait(fill.done);
        } catch (error) {
          await this.giveUp(fill, error);
          break;
        } finally {
          this.part(fill);
        }
        const fallback = this.take(fill, this.result);
        if (fallback !== undefined) await fallback;
      }
      const value = this.core.handOut(this.entry as Entry);
      const allowed = this.authorize(value);
      if (allowed !== undefined) await this.wait(allowed);
      return this.answer(value);
    } catch (error) {
      account(this, this.waiter?.ended?.cause ?? this.stage);
      throw error;
    } finally {
      undecided?.decided();
      this.waiter?.dispose();
    }
  }

  checkBypass(): void {
    const { bypass, schema } = this.core.contract;
    if (this.options?.bypass) this.bypass = 'requested';
    else if (bypass?.(schema.args(this.parts), this.context)) this.bypass = 'predicate';
  }

  /** Fails closed: anything but `true` is a refusal. A cached error has no value to ask about. */
  authorize(value: unknown): Promise<void> | undefined {
    const { authorize, schema } = this.core.contract;
    if (authorize === undefined || this.entry?.kind === 'error') return undefined;
    this.stage = 'forbidden';
    return andThen(toMaybe(authorize(schema.args(this.parts), value, this.context)), (allowed): undefined => {
      if (allowed === true) return;
      throw new SafehitError('SAFEHIT_FORBIDDEN', `${schema.name}: authorize did not allow this caller the value.`);
    });
  }

  /** Whether the stored entry that it serves wants replacing. */
  get wantsRefresh(): boolean {
    if (this.hit === undefined || this.entry === undefined || this.originDown || this.seams?.load === false)
      return false;
    return (
      this.hit.outcome !== 'fresh' ||
      (this.core.contract.earlyRefresh > 0 && this.now >= this.core.refreshAt(this.entry))
    );
  }

  private answer(value: unknown): unknown {
    if (this.entry?.kind === 'error') {
      this.stage = 'origin';
      this.errorClass = 'stable';
      throw value;
    }
    if (this.wantsRefresh) this.refreshStarted = this.core.fills.refresh(this);
    account(this, undefined);
    return value;
  }

  private wait<T>(step: Promise<T>): Promise<T> {
    const { options } = this;
    if (options === undefined || (options.signal === undefined && options.timeout === undefined)) return step;
    const { signal, timeout } = options;
    this.waiter ??= new Waiter(this.core, signal, timeout === undefined ? undefined : timeoutMs(timeout));
    return this.waiter.race(step);
  }

  /** Becomes a waiter of the identity's fill, which it starts if there is none. */
  private join(): Fill {
    const { core, outer } = this;
    this.stage = 'origin';
    const mode = this.modeOfLoad();
    const running = mode === 'cached' ? core.fills.joinable(this) : undefined;
    if (running !== undefined && outer !== undefined) checkNoCycle(running, outer);
    const fill = running ?? core.fills.create(this, mode);
    if (this.fill === undefined && mode === 'cached') core.engine.memory.policy.miss(fill.hash);
    this.fill = fill;
    this.coalesced = running !== undefined;
    fill.join();
    core.waiters++;
    if (outer !== undefined) {
      outer[0].awaiting ??= new Map();
      outer[0].awaiting.set(this, fill);
      fill.need();
    }
    if (this.seams?.onPartial !== undefined) this.listen(fill, this.seams.onPartial);
    if (running === undefined) fill.start();
    return fill;
  }

  private modeOfLoad(): FillMode {
    if (this.bypass !== undefined) return 'bypass';
    // A batch cannot wait for one of its own members, as it would when it reads a row's parent.
    const batch = this.outer?.[0].call;
    const inOwnBatch = batch !== undefined && this.core.fills.find(this.parts)?.load?.call === batch;
    return inOwnBatch || this.rounds >= MAX_ROUNDS ? 'private' : 'cached';
  }

  private listen(fill: Fill, receive: (partial: unknown) => void): void {
    let heard: Load | undefined;
    this.onPartial = (load) => {
      if (load === heard || load.partial === undefined || !mayTakePartial(this, load)) return;
      heard = load;
      receive(load.partial.value);
    };
    fill.listeners ??= new Set();
    fill.listeners.add(this.onPartial);
    if (fill.load !== undefined) this.onPartial(fill.load);
  }

  private part(fill: Fill): void {
    this.core.waiters--;
    this.outer?.[0].awaiting?.delete(this);
    if (this.onPartial !== undefined) fill.listeners?.delete(this.onPartial);
    fill.leave();
  }

  /** Sets `entry` if the fill gave this read an answer; otherwise the read goes round again, or throws. */
  private take(fill: Fill, result: FillResult): Promise<void> | undefined {
    this.rounds++;
    if (result.kind === 'failed') {
      return mayTakeFailure(this, fill, result) ? this.fallBack(result.error, result.errorClass) : undefined;
    }
    if (result.kind === 'loaded') {
      const own = fill.request === this;
      this.revisions = fill.revisions;
      if (own || (result.share === 'all' && mayTake(this, fill, result))) this.entry = result.entry;
      else if (result.share !== 'all') this.rounds = MAX_ROUNDS;
    } else if (result.because === 'filled-elsewhere') this.coalesced = true;
    else if (++this.revisionMoves === MAX_REVISION_MOVES) {
      this.stage = 'revisions';
      const message = `${this.core.name}: the revisions moved during each of ${MAX_REVISION_MOVES} loads; try again, or bypass the cache.`;
      throw new SafehitError('SAFEHIT_REVISION_UNSTABLE', message);
    }
    return undefined;
  }

  /** The caller's patience has ended. After a stale answer the load goes on, or a slow origin would never be heard. */
  private async giveUp(fill: Fill, error: unknown): Promise<void> {
    if (this.waiter?.ended?.cause !== 'timeout') throw error;
    if ((this.previous ?? this.core.contract).staleIfError === 0 && this.seams === undefined) throw error;
    this.waiter.extend();
    await this.fallBack(error, 'transient');
    const { engine } = this.core;
    if (!fill.finished && fill.mode === 'cached' && engine.hasRefreshBudget()) engine.keepRunning(fill);
  }

  /** Stale-if-error. Time has passed, so the entry is looked up and judged afresh. */
  private async fallBack(error: unknown, errorClass: ErrorClass): Promise<void> {
    this.errorClass = errorClass;
    if (errorClass !== 'transient' || this.bypass !== undefined) throw error;
    this.originDown = true;
    const found: Maybe<boolean> = lookUp(this);
    if (found instanceof Promise ? await this.wait(found) : found) return;
    this.stage = this.result?.kind === 'failed' && this.result.error === error ? 'origin' : 'timeout';
    throw error;
  }
}
