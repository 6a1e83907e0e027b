// Bounded batches, and the timers that may keep a process alive.
import { expect, test, vi } from 'vitest';
import { acme, testCache, times } from '../core/engine.fixture.js';
import { VirtualClock } from '../testing/index.js';
import { SimulatedServer } from '../tools/simulation/server.js';
import { simulatedStore } from '../tools/simulation/store.js';
import { SendWindow } from './send-window.js';

const MB = 2 ** 20;

test('a window sends in order as room is made, urgent work first, and gives up on what waits too long', async () => {
  const clock = new VirtualClock();
  const window = new SendWindow(clock);
  const log = [];
  const send = (name, bytes, priority?) =>
    window
      .run(bytes, (onTheWay) => log.push([name, onTheWay / MB]) && clock.sleep('4s'), priority)
      .catch(({ code }) => log.push([name, code]));
  const all = [send('a', 3 * MB), send('huge', 9 * MB), send('b', 4 * MB), send('c', MB), send('urgent', MB, 'urgent')];
  await Promise.all([...all, clock.advance('20s')]);
  expect(log).toEqual([
    ['a', 3],
    ['urgent', 1],
    ['huge', 9],
    ['b', 'SAFEHIT_TIMEOUT'],
    ['c', 'SAFEHIT_TIMEOUT'],
  ]);
});

test('reads go without a bound only while their entries have all been small', async () => {
  const clock = new VirtualClock();
  const server = new SimulatedServer(clock);
  const { define } = testCache({ clock, store: simulatedStore(server), memory: false });
  const docs = define({ load: ({ id }) => 'x'.repeat(id === 'large' ? 20_000 : 10) });
  const bounded = vi.spyOn(server, 'getSmall');
  const isBounded = async (count) => {
    bounded.mockClear();
    await docs.getMany(times(count, (id) => ({ ...acme, id })));
    return bounded.mock.calls.length > 0;
  };
  expect([await isBounded(20), await isBounded(20), await isBounded(20), await isBounded(100)]).toEqual([
    true,
    true,
    false,
    true,
  ]);
  for (let i = 0; i < 2; i++) await docs.get({ ...acme, id: 'large' });
  expect([await isBounded(20), await isBounded(20)]).toEqual([true, true]);
});

test('with nothing pending, no timer keeps the process alive', async () => {
  const clock = new VirtualClock();
  const foreground = new Set();
  const after = clock.after.bind(clock);
  vi.spyOn(clock, 'after').mockImplementation((delayMs, task, mode) => {
    const timer = after(delayMs, () => void [foreground.delete(timer), task()], mode);
    if (mode !== 'background') foreground.add(timer);
    return { cancel: () => void [foreground.delete(timer), timer.cancel()] };
  });
  const { cache, define } = testCache({ clock, store: simulatedStore(new SimulatedServer(clock)) });
  await define({ load: () => 1 }).get(acme);
  await cache.invalidate({ tags: ['unawaited'] }, { wait: false });
  await clock.settle();
  expect(foreground.size).toBe(0);
  const awaited = cache.invalidate({ tags: ['awaited'] });
  await clock.settle();
  expect(foreground.size).toBe(1);
  await Promise.all([awaited, clock.advance('2s')]);
  // Long enough for a turn of reconciliation.
  for (let second = 0; second < 460; second++) {
    await clock.advance('1s');
    expect(foreground.size).toBe(0);
  }
});

test("the tier's share of maxLoads limits the calls, down to one", async () => {
  for (const [loadShare, expected] of [
    [0.5, 4],
    [0.01, 1],
  ]) {
    const clock = new VirtualClock();
    const { connect } = simulatedStore(new SimulatedServer(clock));
    const store = { connect: (host) => Object.defineProperty(connect(host), 'loadShare', { value: loadShare }) };
    const load = vi.fn(() => clock.sleep(10));
    const docs = testCache({ clock, store }).define({ load, maxLoads: 8 });
    const all = docs.getMany(times(8, (id) => ({ ...acme, id })));
    await clock.settle();
    expect(load).toHaveBeenCalledTimes(expected);
    await Promise.all([all, clock.advance(100)]);
  }
});
