// A member of the fleet, in a process of its own. It caches the ids that it is sent, and says which are still cached.
import { createCache } from 'safehit';
import { redisStore } from 'safehit/redis';

const { REDIS_URL: url = '', SAFEHIT_SECRET: secret } = process.env;
const cache = createCache({ store: redisStore({ url, secret }) });
const rows = cache.define({
  name: 'row',
  scope: 'public',
  key: ['id'],
  ttl: '1h',
  shared: false,
  load: ({ id }: { id: number }) => id,
  tags: ({ id }) => [`row:${id}`],
});

process.on('message', async ({ ids, load }: { ids: number[]; load: boolean }) => {
  if (load) await rows.getMany(ids.map((id) => ({ id })));
  process.send?.(ids.filter((id) => rows.getIfFresh({ id }) !== undefined).length);
});
process.on('disconnect', () => cache.close());
