import type { DefinitionCore } from '../core.js';
import { INTERNAL } from '../hooks.js';
import { SHARE, WHOLE_GUARD } from '../memory/slots.js';
import { NEVER } from '../model/log.js';
import type { Parts } from '../model/part.js';
import { countHit } from '../observe/account.js';
import type { ReadOptions } from './read.js';

/**
 * The hit path: the guard's one case in which nothing at all is in question. The entry is within its TTL, no
 * invalidation covers it, the lease holds, and there is no authority or caller to ask. It decides nothing else; any
 * doubt is left to a `Read`. Returns the value, or with `promised` a promise of it; else `undefined`.
 */
export function quickHit(
  core: DefinitionCore,
  parts: Parts,
  options: ReadOptions | undefined,
  promised: boolean,
): unknown {
  const { engine, shelf } = core;
  if (!core.unconditional || engine.observer.watched) return undefined;
  if (options !== undefined && (options.bypass || options[INTERNAL] !== undefined)) return undefined;
  const partition = shelf.existing(parts);
  if (partition === undefined) return undefined;
  const slot = shelf.trie.find(partition.root, parts);
  if (slot === undefined) return undefined;

  const { memory } = engine;
  const page = memory.slots.page(slot);
  const serving = page.serving(slot);
  const now = engine.clock.now();
  if (serving === WHOLE_GUARD || now >= engine.trustedUntil || now + core.earlyRefresh >= page.freshUntil(slot))
    return undefined;
  if (page.position(slot) !== engine.log.position && memory.staleSince(page, slot, partition) !== NEVER)
    return undefined;

  memory.touch(page, slot);
  core.counters.freshHits++;
  countHit(core.counters, partition.tenant, page.bytes(slot), page.cost(slot));
  let answer: unknown;
  if (serving === SHARE) answer = promised ? page.promise(slot) : page.value(slot);
  else {
    answer = engine.values.handOut(page.value(slot));
    if (promised) answer = Promise.resolve(answer);
  }
  core.audit?.hit(parts, options?.context);
  return answer;
}
