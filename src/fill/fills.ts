import type { DefinitionCore } from '../core.js';
import type { Parts } from '../identity/part.js';
import { GONE, NEVER } from '../invalidation/log.js';
import { type Node, Trie } from '../memory/trie.js';
import type { FillLease } from '../shared/tier.js';
import { Fill, type FillMode, type FillRequest } from './fill.js';

/** One definition's fills under way: at most one per identity that later reads may join. */
export class Fills {
  /** All of them, joinable or not. */
  count = 0;
  private root: Node<Fill> = undefined;
  private readonly trie: Trie<Fill>;

  constructor(private readonly core: DefinitionCore) {
    this.trie = new Trie(0, core.contract.schema.fields.length, (fill, depth) => fill.request.parts[depth]);
  }

  find(parts: Parts): Fill | undefined {
    return this.trie.find(this.root, parts);
  }

  /** The fill that a read which saw `revisions` may wait for. One that is out of date makes way for a new one. */
  joinable(parts: Parts, revisions: string | undefined): Fill | undefined {
    const fill = this.find(parts);
    if (fill === undefined || isCurrent(fill, revisions)) return fill;
    this.supersede(fill);
    return undefined;
  }

  /** The caller starts it, once it has been given its waiter. */
  create(request: FillRequest, mode: FillMode): Fill {
    const { shelf } = this.core;
    const partition = shelf.partition(request.parts);
    return new Fill(this.core, partition, request, shelf.hash(partition, request.parts), mode);
  }

  /** Starts a background refresh, unless one is under way or the budget is spent. Returns whether it did. */
  refresh(request: FillRequest): boolean {
    const { core } = this;
    if (this.joinable(request.parts, request.revisions) !== undefined || !this.mayRefresh(request.parts)) return false;
    const fill = this.create(request, 'cached');
    core.counters.refreshes++;
    core.engine.keepRunning(fill);
    fill.start();
    return true;
  }

  mayRefresh(parts: Parts): boolean {
    const { engine, backoff, shelf } = this.core;
    return engine.hasRefreshBudget() && !backoff?.remainingMs(parts, shelf.hash(shelf.partition(parts), parts));
  }

  opened(fill: Fill): void {
    const { contract, engine } = this.core;
    this.count++;
    engine.memory.tenants.hold(fill.partition.tenant);
    fill.partition.tenant.loads++;
    if (fill.mode !== 'cached' || contract.seams.shareLoads === false) return;
    fill.registered = true;
    this.root = this.trie.add(this.root, fill.request.parts, fill);
  }

  closed(fill: Fill): void {
    const { engine } = this.core;
    this.count--;
    this.unregister(fill);
    if (engine.refreshes.size > 0) engine.refreshes.delete(fill);
    fill.partition.tenant.loads--;
    engine.memory.tenants.release(fill.partition.tenant);
  }

  giveLease(fill: Fill, lease: FillLease): void {
    fill.lease = lease;
    this.core.engine.leaseHolders.add(fill);
  }

  takeLease(fill: Fill): FillLease | undefined {
    const { lease } = fill;
    if (lease === undefined) return undefined;
    fill.lease = undefined;
    this.core.engine.leaseHolders.delete(fill);
    return lease;
  }

  /** Its waiters, who came before the change, still get their answer. Nobody else does, and nothing is stored. */
  supersede(fill: Fill): void {
    fill.superseded = true;
    this.unregister(fill);
    fill.releaseLease();
    if (fill.waiters === 0) fill.abandon();
  }

  private unregister(fill: Fill): void {
    if (!fill.registered) return;
    fill.registered = false;
    this.root = this.trie.remove(this.root, fill.request.parts);
  }
}

export function isCurrent(fill: Fill, revisions: string | undefined): boolean {
  return fill.revisions === revisions && loadStaleSince(fill) !== GONE;
}

/** What the log says about the running load, by the tags known so far. */
export function loadStaleSince(fill: Fill): number {
  const { core, load, partition, request } = fill;
  const { log } = core.engine;
  if (load === undefined || load.position === log.position) return NEVER;
  fill.resource ||= core.shelf.resourceTag(request.parts);
  return log.entryStaleSince(partition.tags, fill.resource, load.tags, load.position);
}
