export type { Reconciliation } from '../../core/port.js';
export { type RedisClient, type RedisStore, type RedisStoreOptions, redisStore } from './store.js';
