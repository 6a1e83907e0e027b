import { afterEach, describe, expect, test, vi } from 'vitest';
import { createCache } from '../index.js';
import { VirtualClock } from '../testing/index.js';
import { SimulatedServer } from '../tools/simulation/server.js';
import { simulatedStore } from '../tools/simulation/store.js';
import { acme, ending, testCache } from './engine.fixture.js';

afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

function counter(options = {}) {
  let loads = 0;
  return createCache().define({ name: 'n', scope: 'public', key: [], ttl: '30s', load: () => ++loads, ...options });
}

/** Enough hits for the hit path to have settled in. */
async function warm(definition, args = {}) {
  for (let i = 0; i < 10; i++) await definition.get(args);
}

test('a TTL passes while the machine is suspended, and a step back of the wall clock does not lengthen it', async () => {
  const numbers = counter();
  const { now } = Date;
  await warm(numbers);
  const wall = vi.spyOn(Date, 'now').mockImplementation(() => now() + 3_600_000);
  expect(await numbers.get({})).toBe(2);
  wall.mockRestore();
  const { value, freshForMs } = await numbers.getDetailed({});
  expect([value, freshForMs <= 30_000]).toEqual([2, true]);
});

describe('when only the wall clock leaps', () => {
  /** Two members, the first with a wall clock of its own, and the second with a connection that can be cut. */
  async function fleet() {
    const clock = new VirtualClock();
    const server = new SimulatedServer(clock);
    const state = { leapt: 0, cut: false };
    const leaping = Object.create(clock, { wallTime: { value: () => clock.wallTime() + state.leapt } });
    for (const method of ['now', 'random', 'token']) leaping[method] = () => clock[method]();
    const call = (operation) => new Promise((resolve) => state.cut || clock.defer(() => resolve(operation(server))));
    const wire = { call, carry: (deliver) => state.cut || clock.defer(deliver), reconnect() {} };
    const own = testCache({ clock: leaping, store: simulatedStore(server) });
    const other = testCache({ clock, store: simulatedStore(wire) });
    await clock.advance('3s');
    const [here, there] = [own, other].map(({ define }) => define({ ttl: '1d', load: () => 'value' }));
    for (const docs of [here, there]) await warm(docs, acme);
    return { clock, state, here, there, cache: own.cache };
  }

  test('the lease ends, and is back with the next renewal in the same epoch', async () => {
    const { clock, state, here, cache } = await fleet();
    state.leapt = 3_600_000;
    expect(here.getIfFresh(acme)).toBeUndefined();
    await clock.advance('1s');
    expect([here.getIfFresh(acme), cache.stats().store.counters.epochs]).toEqual(['value', 1]);
  });

  test("an invalidation still waits out another process's whole lease", async () => {
    const { clock, state, here, there } = await fleet();
    state.cut = true;
    const afterwards = here.invalidate(acme).then(() => there.getIfFresh(acme));
    await clock.advance(50);
    state.leapt = 3_600_000;
    await clock.advance('3s');
    expect(await afterwards).toBeUndefined();
  });
});

describe.each([
  ['everything', undefined],
  ['no performance.now', ['Date', 'setTimeout', 'clearTimeout']],
  ['microtasks too', ['Date', 'performance', 'setTimeout', 'clearTimeout', 'setImmediate', 'queueMicrotask']],
])('fake timers that cover %s', (_what, toFake) => {
  test('pass a TTL, also of an entry from before they were installed', async () => {
    const numbers = counter();
    await warm(numbers);
    vi.useFakeTimers(toFake && { toFake });
    expect(await numbers.get({})).toBe(1);
    vi.advanceTimersByTime(30_010);
    expect(await numbers.get({})).toBe(2);
    vi.advanceTimersByTime(29_000);
    expect(await numbers.get({})).toBe(2);
    vi.advanceTimersByTime(1010);
    expect(await numbers.get({})).toBe(3);
  });

  test('pass a timeout and a loadTimeout, and hold up no batch', async () => {
    const hung = counter({ load: () => new Promise(() => {}) });
    const batched = counter({ loadMany: () => ['batched'] });
    vi.useFakeTimers(toFake && { toFake });
    const reads = [{ timeout: '2s' }, {}].map((options) => ending(hung.get({}, options)));
    vi.advanceTimersByTime(2000);
    expect(await reads[0]).toBe('SAFEHIT_TIMEOUT');
    vi.advanceTimersByTime(28_010);
    expect([await reads[1], await batched.getMany([{}])]).toEqual(['SAFEHIT_LOAD_TIMEOUT', ['batched']]);
  });
});
