import { setMaxListeners } from 'node:events';
import type { Clock } from './clock.js';
import type { DefinitionCore } from './core.js';
import { INTERNAL } from './hooks.js';
import { Alarms } from './load/alarms.js';
import type { Fill } from './load/fill.js';
import { loadStaleSince } from './load/fills.js';
import { MemoryStore } from './memory/store.js';
import { SafehitError } from './model/errors.js';
import type { Trust } from './model/guard.js';
import { hashText } from './model/hash.js';
import { GONE, InvalidationLog } from './model/log.js';
import { type InvalidationMode, type TagId, tagId } from './model/tags.js';
import { invalidOption } from './model/units.js';
import { Observer, quietly } from './observe/observer.js';
import { checkInvalidateOptions } from './options/call.js';
import type { InvalidateOptions } from './options/definition-options.js';
import type { Settings } from './options/settings.js';
import type { Receipt, SharedTier, TierHost } from './tier.js';
import type { Values } from './values/values.js';

const LOCAL_RECEIPT: Receipt = Object.freeze({
  coordination: 'process',
  confirmed: true,
  acknowledged: Object.freeze([]),
  lapsed: Object.freeze([]),
});

/** What all definitions of one cache share. */
export class Engine implements TierHost {
  readonly clock: Clock;
  readonly namespace: string;
  readonly salt: string;
  readonly hasMemory: boolean;
  readonly values: Values;
  readonly log: InvalidationLog;
  readonly memory: MemoryStore;
  readonly alarms: Alarms;
  readonly observer = new Observer();
  readonly definitions = new Map<string, DefinitionCore>();
  /** `undefined` without a store. */
  readonly tier: SharedTier | undefined = undefined;
  /** Memory may be served until this moment: the end of the coherence lease. */
  trustedUntil: number;
  /** Counts loads as they begin, so that a read can tell which began after it did. */
  sequence = 0;
  invalidations = 0;
  /** Fills that go on with no waiter. */
  readonly refreshes = new Set<Fill>();
  readonly leaseHolders = new Set<Fill>();
  /** Called with every invalidation made in this process, which waits for them. */
  readonly invalidationHooks = new Set<(tags: readonly string[], mode: InvalidationMode) => Promise<void>>();
  readonly tagId = (text: string): TagId => tagId(text, this.hashTag);

  private readonly hashTag: (text: string) => number;
  private readonly closer = new AbortController();
  private closed: Promise<void> | undefined = undefined;
  private reviewDue = false;

  constructor(private readonly settings: Settings) {
    setMaxListeners(0, this.closer.signal);
    this.clock = settings.clock;
    this.namespace = settings.namespace;
    this.salt = settings.salt;
    this.hasMemory = settings.hasMemory;
    this.values = settings.values;
    this.alarms = new Alarms(this.clock);
    this.log = new InvalidationLog(this.clock);
    this.memory = new MemoryStore(settings, this.clock, this.log, this.tagId);
    this.log.onRecord = (tags) => this.recorded(tags);
    this.trustedUntil = settings.store === undefined ? Infinity : -Infinity;
    const tier = settings.store?.connect(this);
    this.tier = tier;
    // With a random seed, nobody can pick an id whose tag collides with another tenant's.
    const seed = hashText(this.salt, this.clock.random() * 2 ** 31) | 0;
    this.hashTag = tier === undefined ? (text) => hashText(text, seed) : (text) => tier.hashTag(text);
  }

  /** Aborts when the cache closes. */
  get closing(): AbortSignal {
    return this.closer.signal;
  }

  get isOpen(): boolean {
    return this.closed === undefined;
  }

  checkOpen(): void {
    if (!this.isOpen) throw new SafehitError('SAFEHIT_CLOSED', 'The cache has been closed; create a new one.');
  }

  trustUntil(time: number): void {
    if (this.isOpen) this.trustedUntil = time;
  }

  trust(now: number, graceMs: number): Trust {
    if (now < this.trustedUntil) return 'held';
    return now < this.trustedUntil + graceMs ? 'grace' : 'lapsed';
  }

  /** Something to wait for, if the lease has lapsed and may be back in a moment. */
  catchUp(): Promise<void> | undefined {
    const { tier } = this;
    if (tier === undefined || !this.hasMemory || !this.isOpen) return undefined;
    return this.clock.now() < this.trustedUntil ? undefined : tier.catchUp();
  }

  background(work: Promise<unknown>): void {
    const { waitUntil } = this.settings;
    if (waitUntil !== undefined) quietly(() => waitUntil(work));
  }

  hasRefreshBudget(): boolean {
    return this.isOpen && this.refreshes.size < this.settings.maxRefreshes;
  }

  keepRunning(fill: Fill): void {
    this.refreshes.add(fill);
    this.background(fill.done);
  }

  /** This process stops serving the entries before the first await, whatever happens next. */
  async invalidate(tags: readonly string[], options?: InvalidateOptions): Promise<Receipt> {
    this.checkOpen();
    if (options !== undefined) checkInvalidateOptions(options);
    const mode = options?.soft ? 'soft' : 'hard';
    const ids = tags.map(this.tagId);
    this.invalidations++;
    this.log.record(ids, mode);
    const receipt = (await this.tier?.invalidate(ids, mode, options?.wait ?? true)) ?? LOCAL_RECEIPT;
    // Only now: a CDN purged any earlier could fetch the old value again from a process that had not heard.
    if (this.invalidationHooks.size > 0) await Promise.all([...this.invalidationHooks].map((hook) => hook(tags, mode)));
    return receipt;
  }

  /** Reads under way still get their answers, from the origin. */
  close(): Promise<void> {
    if (this.closed !== undefined) return this.closed;
    this.closed = Promise.resolve();
    this.trustedUntil = -Infinity;
    this.closer.abort();
    for (const fill of this.refreshes) if (fill.waiters === 0) fill.abandon();
    for (const fill of this.leaseHolders) fill.releaseLease();
    this.memory.reclaimer.stop();
    this.closed = this.tier?.close() ?? this.closed;
    return this.closed;
  }

  private recorded(tags: number): void {
    this.memory.reclaimer.invalidated(tags);
    if (this.leaseHolders.size === 0 || this.reviewDue) return;
    // Other processes would wait behind the lease of a load that can no longer be stored.
    this.reviewDue = true;
    this.clock.defer(() => {
      this.reviewDue = false;
      for (const fill of this.leaseHolders) if (loadStaleSince(fill) === GONE) fill.core.fills.supersede(fill);
    });
  }
}

/** The engine behind a cache, for safehit's own adapters and tools. */
export function engineOf(cache: unknown): Engine {
  const engine = (cache as { [INTERNAL]?: Engine } | undefined)?.[INTERNAL];
  if (engine?.definitions === undefined) throw invalidOption('The cache', 'the result of createCache()');
  return engine;
}
