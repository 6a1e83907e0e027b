export { cacheControl, cacheTags, isNotModified, revisionEtag, urlTag } from './definition-headers.js';
export { cacheMiddleware, type FastifyReplyLike, type FastifyRequestLike, fastifyCache } from './node/middleware.js';
export type { HttpCacheOptions, MiddlewareOptions } from './options.js';
export { type Purge, type PurgeOptions, purgeOnInvalidate } from './purge.js';
export { type CachedFetch, type CachedFetchOptions, cachedFetch } from './web/fetch.js';
export { cacheHandler } from './web/handler.js';
export { type HonoContextLike, honoCache } from './web/hono.js';
