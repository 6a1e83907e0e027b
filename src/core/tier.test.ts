// The engine's side of a shared tier, on the simulated server.
import { expect, test } from 'vitest';
import { VirtualClock } from '../testing/index.js';
import { SimulatedServer } from '../tools/simulation/server.js';
import { simulatedStore } from '../tools/simulation/store.js';
import { acme, testCache, times } from './engine.fixture.js';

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

test.each([true, false])("primed rows reach other processes under the list's stamp (memory: %s)", async (memory) => {
  const { clock, caches } = await twoCaches({ memory });
  const [here, there] = caches.map(({ define }) => define({ load: () => 'loaded' }));
  const load = async ({ tenant }, ctx) => {
    await clock.sleep(100);
    for (const id of [1, 2]) ctx.prime(here, { tenant, id }, 'primed');
  };
  const list = caches[0].define({ name: 'list', load }).get(acme);
  await clock.advance(10);
  await there.invalidate({ ...acme, id: 2 });
  await Promise.all([list, clock.advance(100)]);
  expect(await there.getMany([1, 2].map((id) => ({ ...acme, id })))).toEqual(['primed', 'loaded']);
});

test('the misses of one tick share a load, although their leases come from the store', async () => {
  const { caches } = await twoCaches();
  const docs = caches[0].define({ load: () => 'single', loadMany: (list) => list.map(() => list.length) });
  expect(await Promise.all(times(3, (id) => docs.get({ ...acme, id })))).toEqual([3, 3, 3]);
});

test('a name that is defined again gets none of the values that the first put in the store', async () => {
  const { caches } = await twoCaches();
  const [first, again] = ['first', 'again'].map((value) => caches[0].define({ load: () => value }));
  const elsewhere = caches[1].define({ load: () => 'first' });
  expect([await first.get(acme), await again.get(acme)]).toEqual(['first', 'again']);
  expect([await again.get({ ...acme, id: 2 }), await elsewhere.get({ ...acme, id: 2 })]).toEqual(['again', 'first']);
  await elsewhere.invalidate(acme);
  expect([first.getIfFresh(acme), again.getIfFresh(acme)]).toEqual([undefined, undefined]);
});
