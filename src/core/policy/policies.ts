import { HitDensity } from './density/hit-density.js';
import { Lfu } from './lfu.js';
import { Lru } from './lru.js';
import type { PolicyFactory } from './policy.js';
import { Slru } from './slru.js';
import { WTinyLfu } from './w-tinylfu.js';

export type PolicyName = 'default' | 'lru' | 'lfu' | 'slru' | 'w-tinylfu';

/** The policies that `createCache({ policy })`, the lab and the trace tool know by name. */
export const POLICIES: Readonly<Record<PolicyName, PolicyFactory>> = {
  default: () => new HitDensity(),
  lru: () => new Lru(),
  lfu: () => new Lfu(),
  slru: (capacity) => new Slru(capacity),
  'w-tinylfu': (capacity) => new WTinyLfu(capacity),
};
