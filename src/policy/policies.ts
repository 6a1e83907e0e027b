import { Lru } from './lru.js';
import type { PolicyFactory } from './policy.js';

export type PolicyName = 'default' | 'lru';

/** The policies that `createCache({ policy })`, the lab and the trace tool know by name. */
export const POLICIES: Readonly<Record<PolicyName, PolicyFactory>> = {
  default: () => new Lru(),
  lru: () => new Lru(),
};
