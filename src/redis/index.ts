export type { Reconciliation } from '../coherence/reconciler.js';
export { type RedisClient, type RedisStore, type RedisStoreOptions, redisStore } from './store.js';
