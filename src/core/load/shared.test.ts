// The engine's side of a shared tier, on the simulated server.
import { expect, test } from 'vitest';
import { VirtualClock } from '../../testing/index.js';
import { SimulatedServer } from '../../tools/simulation/server.js';
import { simulatedStore } from '../../tools/simulation/store.js';
import { acme, testCache, times } from '../engine.fixture.js';

/** Two caches on one server, past the wait of its first epoch. */
async function twoCaches(options) {
  const clock = new VirtualClock();
  const server = new SimulatedServer(clock);
  const caches = times(2, () => testCache({ clock, store: simulatedStore(server), ...options }));
  await Promise.all([caches[0].cache.invalidate({ tags: ['first'] }), clock.advance('3s')]);
  return { clock, caches };
}

test('without memory, a read that began after an invalidation gets nothing made from the previous value', async () => {
  const { clock, caches } = await twoCaches({ memory: false });
  let version = 1;
  const load = ({ id }, ctx) => (id === 'slow' ? clock.sleep('1s') : (ctx.previous ?? version));
  const [reader, writer] = caches.map(({ define }) => define({ load, maxLoads: 1, keepPrevious: '1h' }));
  await reader.get(acme);
  await clock.advance('2m');
  const queued = [reader.get({ ...acme, id: 'slow' }), reader.get(acme)];
  await clock.settle();
  version = 2;
  await writer.invalidate(acme);
  const later = reader.get(acme);
  await Promise.all([...queued, clock.advance('2s')]);
  expect(await later).toBe(2);
});

test("an invalidated load gives up its lease, so another process's read does not wait for it", async () => {
  const { clock, caches } = await twoCaches();
  const stuck = caches[0].define({ load: () => clock.sleep('20s').then(() => 'old') });
  const other = caches[1].define({ load: () => 'new' });
  const first = stuck.getDetailed(acme);
  await clock.settle();
  await other.invalidate(acme);
  expect(await other.get(acme)).toBe('new');
  await clock.advance('20s');
  expect([(await first).notStored, await stuck.get(acme)]).toEqual([{ reason: 'invalidated' }, 'new']);
});
