import type { Entry } from '../model/entry.js';
import { NEVER } from '../model/log.js';
import type { FillLease, SharedTier } from '../tier.js';
import type { Fill } from './fill.js';

/**
 * Wins the right to load among all processes, waiting while another has it. `needless`: another process has stored
 * something since this one looked. `undefined`: the store is away, so the load is shared in this process only.
 */
export async function claim(
  fill: Fill,
  tier: SharedTier,
  signal: AbortSignal,
): Promise<FillLease | 'needless' | undefined> {
  const { core, partition, request } = fill;
  const key = core.sharedKey(request.parts);
  // A refresh starts from a stale copy in memory, and the store may be ahead of it.
  for (let sighted = fill.sighted; !signal.aborted; sighted = undefined) {
    if (sighted === undefined) {
      sighted = await tier.read(key);
      // Without a local log, only the look that the lease is stamped from can vouch for a previous value.
      if (!core.engine.hasMemory) fill.previous = undefined;
      if (sighted.found && isNews(fill, sighted.entry)) {
        core.adopt(partition, request.parts, sighted.entry);
        return 'needless';
      }
    }
    const answer = await tier.claim(key, sighted.seen, signal);
    if (answer.kind === 'lease') return answer.lease;
    if (answer.kind === 'unavailable') return undefined;
    if (fill.waiters > 0) return 'needless';
  }
  return undefined;
}

function isNews({ core, partition, request, revisions }: Fill, entry: Entry): boolean {
  const now = core.engine.clock.now();
  return (
    entry.revisions === revisions &&
    now < core.refreshAt(entry) &&
    core.staleSince(partition, request.parts, entry) === NEVER
  );
}
