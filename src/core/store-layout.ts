import type { SharedTier } from './tier.js';

export type LogServer = 'Redis' | 'PostgreSQL';

/** Which servers a tier uses, and for what. */
export interface StoreLayout {
  /** The log that this process reads by. */
  readonly follows: LogServer;
  /** The logs that its invalidations reach: that one, and in a move the other. */
  readonly confirmsIn: readonly LogServer[];
  readonly sharesValues: boolean;
}

const ALL_IN_REDIS: StoreLayout = { follows: 'Redis', confirmsIn: ['Redis'], sharesValues: true };
const layouts = new WeakMap<SharedTier, StoreLayout>();

/** For a store that does not keep everything in Redis. It may be said of a tier that another store has built. */
export function withLayout(tier: SharedTier, layout: StoreLayout): SharedTier {
  layouts.set(tier, layout);
  return tier;
}

export function layoutOf(tier: SharedTier): StoreLayout {
  return layouts.get(tier) ?? ALL_IN_REDIS;
}
