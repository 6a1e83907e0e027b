import { createCache } from 'safehit';
import { postgresStore } from 'safehit/postgres';

/** A cache that holds row 0 in memory. With `url` it has joined the log there, on connections of its own. */
export async function openMember(url: string | undefined, namespace: string) {
  const cache = createCache({ namespace, store: url === undefined ? undefined : postgresStore({ url }) });
  const load = async ({ id }: { id: number }) => ({ id });
  const rows = cache.define({ name: 'row', scope: 'public', key: ['id'], ttl: '1h', load });
  while (rows.getIfFresh({ id: 0 }) === undefined) await rows.get({ id: 0 });
  return { cache, rows };
}
