// The two reads that never load.
import { isCurrent } from '../load/fills.js';
import { ignore } from '../maybe.js';
import type { Decision } from '../model/decision.js';
import { account } from '../observe/account.js';
import { decisionOf } from '../observe/evidence.js';
import { lookUp } from './lookup.js';
import type { Read } from './read.js';

/** `getIfFresh`: the value, if every check passes without waiting. */
export function peek(read: Read): unknown {
  read.purpose = 'peek';
  try {
    read.checkBypass();
    if (read.bypass !== undefined) return undefined;
    const found = lookUp(read);
    if (found instanceof Promise) found.catch(ignore);
    const { entry } = read;
    if (found !== true || read.hit?.outcome !== 'fresh' || entry === undefined || entry.kind === 'error')
      return undefined;
    const value = read.core.handOut(entry);
    if (read.authorize(value)?.catch(ignore) !== undefined) return undefined;
    account(read, undefined);
    return value;
  } catch {
    // A check that throws has not passed. The `get` that follows reports why.
    return undefined;
  }
}

/** `explain`: what a `get` would do now. It rejects where that `get` would reject without loading. */
export async function explain(read: Read): Promise<Decision> {
  const { core, parts } = read;
  read.purpose = 'explain';
  read.checkBypass();
  if (read.bypass !== undefined) return decisionOf(read);
  const found = await lookUp(read);
  if (found && read.entry !== undefined) await read.authorize(core.handOut(read.entry));
  const fill = core.fills.find(parts);
  const loading = fill !== undefined && isCurrent(fill, read);
  read.coalesced = !found && loading;
  read.refreshStarted = read.wantsRefresh && !loading && core.fills.mayRefresh(parts);
  return decisionOf(read);
}
