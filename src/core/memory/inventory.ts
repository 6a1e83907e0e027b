// Walks over what is in memory. Nothing here is on a read's path.
import { coreOf, type DefinitionCore } from '../core.js';
import type { Engine } from '../engine.js';
import { fromCanonical } from '../model/canonical.js';
import type { Revisions } from '../model/entry.js';
import { GONE } from '../model/log.js';
import type { Args } from '../model/schema.js';
import { keyHash } from '../observe/observer.js';

export interface CachedRevisions {
  readonly args: Args;
  readonly value: unknown;
  /** `undefined` if the definition has no `revisions`. */
  readonly revisions: Revisions | undefined;
}

/** A definition's entries in memory that no hard invalidation covers. The caller may await between steps. */
export function* cachedRevisions(definition: unknown): Generator<CachedRevisions> {
  const core = coreOf(definition, 'reconcile');
  const { memory } = core.engine;
  for (let slot = 0; slot < memory.slots.end; slot++) {
    const page = memory.slots.page(slot);
    if (page.partition(slot)?.shelf !== core.shelf || memory.staleSince(page, slot) === GONE) continue;
    const entry = page.entry(slot);
    if (entry.kind === 'error') continue;
    const revisions = entry.revisions === undefined ? undefined : (fromCanonical(entry.revisions) as Revisions);
    yield { args: core.contract.schema.args(memory.partsAt(slot)), value: core.handOut(entry), revisions };
  }
}

/** An entry in memory, and its hits since it came there. */
export interface HotKey {
  readonly definition: string;
  /** As in decisions, and as `definition.keyHash(args)` gives it. */
  readonly keyHash: string;
  readonly hits: number;
}

export function hottestKeys({ memory, definitions }: Engine, limit: number): HotKey[] {
  let top: { slot: number; hits: number }[] = [];
  let least = 0;
  const trim = (): void => {
    top = top.sort((a, b) => b.hits - a.hits).slice(0, limit);
  };
  for (let slot = 0; slot < memory.slots.end; slot++) {
    const page = memory.slots.page(slot);
    const hits = page.hits(slot);
    if (hits <= least || page.partition(slot) === undefined) continue;
    if (top.push({ slot, hits }) < 2 * limit) continue;
    trim();
    least = top[limit - 1].hits;
  }
  trim();
  return top.map(({ slot, hits }) => {
    const definition = memory.slots.page(slot).partition(slot)?.shelf.schema.name ?? '';
    return { definition, keyHash: keyHash(definitions.get(definition) as DefinitionCore, memory.partsAt(slot)), hits };
  });
}
