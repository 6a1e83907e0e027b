import type { DefinitionCore } from '../core.js';
import { ignore } from '../maybe.js';
import { type Node, Trie } from '../memory/trie.js';
import { GONE, NEVER } from '../model/log.js';
import type { Parts } from '../model/part.js';
import type { Read } from '../read/read.js';
import type { FillLease } from '../tier.js';
import { Fill, type FillMode, type FillRequest } from './fill.js';
import type { Load } from './load.js';

type Reader = Pick<Read, 'parts' | 'revisions' | 'ticket'>;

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

  /** The fill that `reader` may wait for. One that is out of date makes way for a new one. */
  joinable(reader: Reader): Fill | undefined {
    const fill = this.find(reader.parts);
    if (fill === undefined || isCurrent(fill, reader)) return fill;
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
  refresh(request: FillRequest & Reader): boolean {
    const { core } = this;
    if (this.joinable(request) !== undefined || !this.mayRefresh(request.parts)) return false;
    const fill = this.create(request, 'cached');
    core.counters.refreshes++;
    core.engine.keepRunning(fill);
    fill.start();
    void fill.done
      .then((result) => {
        if (result.kind !== 'failed' || !core.engine.isOpen || fill.superseded) return;
        // No caller sees this failure, so it is announced; and whatever its class, it must not repeat at every hit.
        core.refreshBackoff?.failed(request.parts, fill.hash, result.error);
        core.engine.observer.refreshFailed(core, request.parts, result.errorClass);
      })
      .catch(ignore);
    return true;
  }

  mayRefresh(parts: Parts): boolean {
    const { engine, backoff, refreshBackoff, shelf } = this.core;
    const hash = shelf.hash(shelf.partition(parts), parts);
    return engine.hasRefreshBudget() && !backoff?.remainingMs(parts, hash) && !refreshBackoff?.remainingMs(parts, hash);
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

/**
 * A reader that began before the fill was made may hold the older of two different answers of the authority's. It
 * joins: the fill asks again at its end, after that reader began.
 */
export function isCurrent(fill: Fill, { revisions, ticket }: Reader): boolean {
  return (fill.revisions === revisions || ticket < fill.created) && loadStaleSince(fill) !== GONE;
}

/** What the log says about the running load, by the tags known so far. */
export function loadStaleSince(fill: Fill, load: Load | undefined = fill.load): number {
  const { core, partition, request } = fill;
  const { log } = core.engine;
  if (load === undefined || load.position === log.position) return NEVER;
  fill.resource ||= core.shelf.resourceTag(request.parts);
  return log.entryStaleSince(partition.tags, fill.resource, load.tags, load.position);
}
