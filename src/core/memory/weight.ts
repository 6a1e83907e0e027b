// Heap that the store's bookkeeping takes on 64-bit Node. A test holds the sum to the real heap.
import type { Entry } from '../model/entry.js';
import type { Parts } from '../model/part.js';

/** A slot, its place in a map, the policy's share, and on average a kept promise for every second entry. */
const ENTRY_BYTES = 186;
const TRAITS_BYTES = 100;
const ARRAY_BYTES = 48;
const STRING_BYTES = 20;
export const BRANCH_BYTES = 160;
/** With its tenant, its tags and their places in maps. */
export const PARTITION_BYTES = 480;

/** Everything that keeping `entry` takes, besides its value. */
export function bookkeepingBytes(entry: Entry, parts: Parts, scopeLength: number): number {
  const first = Math.min(1, scopeLength);
  const single = parts.length === first + 1;
  let bytes = ENTRY_BYTES + (single ? 0 : ARRAY_BYTES + 8 * parts.length);
  for (let i = single ? first : 0; i < parts.length; i++) {
    const part = parts[i];
    if (typeof part === 'string') bytes += STRING_BYTES + part.length;
  }
  if (entry.tags.length > 0) bytes += ARRAY_BYTES + 8 * entry.tags.length;
  if (entry.tags.length > 0 || entry.revisions !== undefined) bytes += TRAITS_BYTES + (entry.revisions?.length ?? 0);
  for (const { identity, revisions } of entry.dependencies) bytes += TRAITS_BYTES + identity.length + revisions.length;
  return bytes;
}
