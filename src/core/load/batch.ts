import type { Timer } from '../clock.js';
import type { DefinitionCore } from '../core.js';
import { SafehitError } from '../model/errors.js';
import type { Load } from './load.js';
import type { BatchContext, FreshnessOverride, Readable } from './load-context.js';
import { readNested } from './nested.js';
import { Passage } from './passage.js';

/** Another process may hold some of the leases and be waiting for ours, so a batch does not wait for them all. */
const LEASE_PATIENCE_MS = 25;

interface Member {
  readonly load: Load;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/** Gathers the loads that one `getMany` starts into one call of `loadMany` per scope. */
export class Batch {
  private groups = new Map<string, Member[]>();
  private scheduled = false;
  private flushed = false;
  /** Fills that are asking the shared tier for their lease. */
  private claims = 0;
  private patience: Timer | undefined = undefined;

  constructor(
    private readonly core: DefinitionCore,
    /** Reads that may yet start a load. */
    private undecided: number,
  ) {}

  /** One read has been answered or has found its fill. */
  decided(): void {
    this.undecided--;
    this.schedule();
  }

  claim(change: 1 | -1): void {
    this.claims += change;
    this.schedule();
  }

  add(load: Load): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const scope = load.fill.mode + this.core.contract.schema.scopeText(load.fill.request.parts);
      const group = this.groups.get(scope) ?? [];
      group.push({ load, resolve, reject });
      this.groups.set(scope, group);
      this.schedule();
    });
  }

  /** Loads that wait for a lease or start again arrive later, and go together with those of the same turn. */
  private schedule(): void {
    if (this.undecided > 0 || this.scheduled || this.groups.size === 0) return;
    const { tier, clock } = this.core.engine;
    const flush = (): void => {
      const { groups } = this;
      this.groups = new Map();
      this.scheduled = false;
      this.flushed = true;
      for (const members of groups.values()) void this.call(members);
    };
    this.patience?.cancel();
    this.scheduled = this.claims === 0;
    if (!this.scheduled) this.patience = clock.after(LEASE_PATIENCE_MS, flush);
    else if (tier === undefined && !this.flushed) queueMicrotask(flush);
    else clock.defer(flush);
  }

  private async call(queued: readonly Member[]): Promise<void> {
    const { core } = this;
    const isWanted = ({ load }: Member): boolean => load.fill.load === load;
    const wanted = queued.filter(isWanted);
    if (wanted.length === 0) return;
    const fills = wanted.map(({ load }) => load.fill);
    const passage = new Passage(
      core,
      fills[0].partition.tenant,
      fills.some((fill) => fill.needed),
    );
    const controller = new AbortController();
    let remaining = wanted.length;
    let called = false;
    for (const { load } of wanted) {
      load.fill.passage = passage;
      load.onAbort = (reason) => {
        if (--remaining > 0) return;
        controller.abort(reason);
        if (called && (reason as SafehitError).code === 'SAFEHIT_LOAD_ABANDONED')
          passage.linger(core.contract.loadTimeout);
        else passage.leave();
      };
    }
    try {
      if (fills[0].mode !== 'bypass') await passage.enter();
      const members = wanted.filter(isWanted);
      if (members.length === 0) return;
      called = true;
      const values = await this.callLoader(
        members.map(({ load }) => load),
        controller.signal,
      );
      for (const [index, member] of members.entries()) member.resolve(values[index]);
    } catch (error) {
      for (const member of wanted) member.reject(error);
    } finally {
      passage.leave();
    }
  }

  private async callLoader(loads: readonly Load[], signal: AbortSignal): Promise<readonly unknown[]> {
    const { core } = this;
    const { schema, loadMany } = core.contract;
    const call = { loads, signal };
    const now = core.engine.clock.now();
    for (const load of loads) {
      load.call = call;
      load.fill.reachOrigin(load, now);
    }
    const argsList = loads.map((load) => schema.args(load.fill.request.parts));
    const values = await core.callOrigin(loads[0].fill, () => loadMany?.(argsList, new ManyContext(loads, signal)));
    if (Array.isArray(values) && values.length === loads.length) return values;
    const got = Array.isArray(values) ? `${values.length} values` : 'no array';
    const message = `${core.name}: loadMany returned ${got} for ${loads.length} keys; return one for each, in order, with null for a missing one.`;
    throw new SafehitError('SAFEHIT_INVALID_RESULT', message);
  }
}

class ManyContext implements BatchContext {
  constructor(
    readonly each: readonly Load[],
    readonly signal: AbortSignal,
  ) {}

  get context(): unknown {
    return this.each[0].context;
  }

  get idempotencyKey(): string {
    return this.each[0].idempotencyKey;
  }

  get<Args, Value>(definition: Readable<Args, Value>, args: Args): Promise<Value> {
    return readNested(this.each, definition, args) as Promise<Value>;
  }

  addTags(tags: readonly string[]): void {
    for (const load of this.each) load.addTags(tags);
  }

  setFreshness(freshness: FreshnessOverride): void {
    for (const load of this.each) load.setFreshness(freshness);
  }

  setCost(cost: number): void {
    for (const load of this.each) load.setCost(cost);
  }

  noStore(options?: { share?: boolean }): void {
    for (const load of this.each) load.noStore(options);
  }

  renew(): void {
    for (const load of this.each) load.renew();
  }
}
