// Ten million distinct tags into a Redis with little memory, which other clients also write to.
import { startRedis } from '../../test/servers/redis.js';

const TAGS = 10_000_000;
const BATCH = 5000;

export async function tagFlood(): Promise<string> {
  const [{ createCache }, { redisStore }] = await Promise.all([import('safehit'), import('safehit/redis')]);
  const redis = await startRedis({ config: ['maxmemory 100mb', 'maxmemory-policy volatile-lru'] });
  const cache = createCache({ store: redisStore({ url: redis.url, onError() {} }) });
  let [rejected, refused] = [0, 0];
  for (let first = 0; first < TAGS; first += BATCH) {
    const tags = Array.from({ length: BATCH }, (_, i) => `tag:${first + i}`);
    await cache.invalidate({ tags }).catch(() => rejected++);
    if (first % (20 * BATCH) === 0) await redis.command('SET', 'other', 'x'.repeat(1000)).catch(() => refused++);
  }
  const used = /used_memory_peak_human:(\S+)/.exec(await redis.command<string>('INFO', 'memory'))?.[1];
  await cache.close();
  await redis.stop();
  return `${rejected} invalidations rejected, ${refused} writes of another client refused, at most ${used} used`;
}
