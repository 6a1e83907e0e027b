// `serveDisconnected`, on the real protocol and a simulated server that can go away and come back empty.
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createCache, untracked } from '../index.js';
import { VirtualClock } from '../testing/index.js';
import { SimulatedServer } from '../tools/simulation/server.js';
import { simulatedStore } from '../tools/simulation/store.js';
import { times } from './engine.fixture.js';
import { INTERNAL } from './hooks.js';

const BOUND = 60_000;

/** A reader whose link can be cut, a writer whose link cannot, and an origin whose rows are version numbers. */
async function fleet(options = { serveDisconnected: BOUND }, definition = {}) {
  const clock = new VirtualClock();
  const server = new SimulatedServer(clock);
  const link = { isUp: true };
  const wire = {
    call: async (operation) => {
      await new Promise((resolve) => clock.defer(resolve));
      if (!link.isUp) throw new Error('connection refused');
      return operation(server);
    },
    carry: (deliver) => link.isUp && clock.defer(deliver),
    reconnect() {},
  };
  const rows = new Map();
  const loads = [];
  const join = (to, more) => {
    let host;
    const store = {
      connect(own) {
        host = own;
        return simulatedStore(to).connect(own);
      },
    };
    const cache = createCache({ clock, store, ...more });
    const define = (own) => cache.define({ scope: 'public', key: ['id'], ttl: '1h', ...own });
    const load = ({ id }, ctx) => loads.push({ id, at: clock.now(), previous: ctx.previous }) && (rows.get(id) ?? 0);
    const docs = define({ name: 'doc', load, ...definition });
    const pages = define({ name: 'page', load: (args, ctx) => ctx.get(docs, args) });
    return { cache, host, define, docs, pages };
  };
  const reader = join(wire, options);
  const writer = join(server, {});
  const run = async (promise) => {
    let isOver = false;
    const watched = promise.finally(() => (isOver = true));
    watched.catch(() => {});
    for (await clock.settle(); !isOver; await clock.settle()) await clock.advance(50);
    return watched;
  };
  await clock.advance('3s');
  return {
    ...reader,
    ...{ clock, server, link, loads, rows, run, writer },
    read: (id = 1, from = reader.docs) => run(from.getDetailed({ id })),
    write(id = 1) {
      rows.set(id, (rows.get(id) ?? 0) + 1);
      return run(writer.docs.invalidate({ id }));
    },
    async cut() {
      link.isUp = false;
      await clock.advance('3s');
    },
    async mend() {
      link.isUp = true;
      await clock.advance('6s');
      expect(reader.cache.stats().store.leaseHeld).toBe(true);
    },
  };
}

describe('while the log is out of reach', () => {
  test('a value is served until the bound after the lease, and no longer', async () => {
    const { read, cut, write, clock, docs } = await fleet();
    await read();
    await cut();
    await write();
    const { disconnectedMs } = await docs.explain({ id: 1 });
    clock.jump(BOUND - disconnectedMs - 1);
    expect(docs.getIfFresh({ id: 1 })).toBe(0);
    clock.jump(1);
    expect(await read()).toMatchObject({ value: 1, outcome: 'miss', reason: 'lease-lapsed' });
  });

  test('the cache goes on filling, with the bound counted from the start of the load', async () => {
    const { cut, clock, define, run, server } = await fleet();
    const load = () => new Promise((resolve) => clock.after(10_000, () => resolve('slow'), 'foreground'));
    const slow = define({ name: 'slow', load });
    await cut();
    await clock.advance('10m');
    await run(slow.get({ id: 1 }));
    const { reason, disconnectedMs } = await run(slow.explain({ id: 1 }));
    expect([reason, disconnectedMs >= 10_000, server.keys()]).toEqual(['disconnected', true, []]);
    clock.jump(BOUND - disconnectedMs);
    expect(slow.getIfFresh({ id: 1 })).toBeUndefined();
  });

  test('what was filled meanwhile is judged by the records that were missed', async () => {
    const { read, cut, mend, write } = await fleet();
    await cut();
    await Promise.all([read(1), read(2)]);
    await write(2);
    await mend();
    expect([await read(1), await read(2)]).toMatchObject([{ reason: 'within-ttl' }, { value: 1, outcome: 'miss' }]);
  });

  test('what is filled from a lagging origin is behind by that lag too', async () => {
    const { read, cut, clock, docs } = await fleet(undefined, { originLag: '10s' });
    await cut();
    await clock.advance('1m');
    await read();
    expect((await docs.explain({ id: 1 })).disconnectedMs).toBeGreaterThanOrEqual(10_000);
    clock.jump(BOUND - 10_000);
    expect(docs.getIfFresh({ id: 1 })).toBeUndefined();
  });

  test('an invalidation of its own, revisions and authorize still count', async () => {
    const authority = { revision: 1, allows: true };
    const definition = { revisions: () => authority.revision, authorize: () => authority.allows };
    const { read, cut, docs } = await fleet(undefined, definition);
    await read();
    await cut();
    docs.invalidate({ id: 1 }).catch(() => {});
    expect((await read()).reason).toBe('invalidated');
    authority.revision++;
    expect((await read()).reason).toBe('revision-changed');
    authority.allows = false;
    await expect(read()).rejects.toMatchObject({ code: 'SAFEHIT_FORBIDDEN' });
  });

  test("an adapter's quick look finds nothing, so that its full read can label the answer and refresh it", async () => {
    const { read, cut, define } = await fleet();
    const calls = define({ name: 'call', load: () => 0, [INTERNAL]: { transparent: true } });
    await read(1, calls);
    await cut();
    expect([calls.getIfFresh({ id: 1 }), (await read(1, calls)).reason]).toEqual([undefined, 'disconnected']);
  });

  test('a definition can opt out, and a closed cache serves nothing', async () => {
    const { read, cut, define, cache, run } = await fleet();
    const strict = define({ name: 'strict', load: () => 0, serveDisconnected: 0 });
    await cut();
    await Promise.all([read(), read(1, strict)]);
    expect([(await read()).outcome, (await read(1, strict)).outcome]).toEqual(['fresh', 'miss']);
    await run(cache.close());
    expect((await read()).outcome).toBe('miss');
  });
});

describe('after a new epoch', () => {
  test('its lease does not cover older entries, however often they are hit', async () => {
    const { read, cut, mend, write, server, clock, docs } = await fleet();
    for (let i = 0; i < 10; i++) await read();
    await cut();
    await write();
    server.evictLog();
    await mend();
    for (let i = 0; i < 10; i++) expect(docs.getIfFresh({ id: 1 })).toBe(0);
    expect((await docs.explain({ id: 1 })).reason).toBe('disconnected');
    await clock.advance(BOUND - 5000);
    expect(await read()).toMatchObject({ value: 1, outcome: 'miss' });
  });

  test('invalidations from before and after it are both kept', async () => {
    const { read, write, server, clock } = await fleet();
    await Promise.all([read(1), read(2), read(3)]);
    await write(1);
    server.evictLog();
    await clock.advance('3s');
    await write(2);
    const answers = [await read(1), await read(2), await read(3)];
    expect(answers).toMatchObject([{ value: 1 }, { value: 1 }, { reason: 'disconnected' }]);
  });

  test('old entries outlast the sweep for invalidated ones, and are not shown to a loader', async () => {
    const { read, server, clock, docs, loads } = await fleet(undefined, { keepPrevious: '1h' });
    await read();
    server.evictLog();
    await clock.advance(BOUND - 2000);
    expect(await read()).toMatchObject({ reason: 'disconnected', refreshStarted: true });
    expect([loads.at(-1).previous, (await docs.explain({ id: 1 })).reason]).toEqual([undefined, 'within-ttl']);
  });

  test('an old entry is dropped once the log has forgotten what was invalidated since', async () => {
    const { read, cut, server, mend, cache, docs } = await fleet();
    await read();
    await cut();
    server.evictLog();
    await mend();
    await cut();
    docs.invalidate({ id: 1 }).catch(() => {});
    const tags = times(70_000, (i) => `other ${i}`);
    for (let round = 0; round < 3; round++) cache.invalidate({ tags }).catch(() => {});
    expect(docs.getIfFresh({ id: 1 })).toBeUndefined();
  });

  test('a member that rests serves no old entry, nor goes back to one afterwards', async () => {
    const { read, write, server, clock, docs, link, host } = await fleet();
    await read();
    server.evictLog();
    await clock.advance('3s');
    link.isUp = false;
    host.trustUntil(-Infinity);
    host.useMemory(false);
    await write();
    expect((await read()).value).toBe(1);
    host.useMemory(true);
    expect(docs.getIfFresh({ id: 1 })).toBeUndefined();
  });

  test('refreshes are spread over the bound, and no read waits for one', async () => {
    const { docs, server, clock, loads, run } = await fleet();
    const all = times(300, (id) => ({ id }));
    await run(docs.getMany(all));
    server.evictLog();
    const before = docs.stats().misses;
    const perTick = [];
    for (let tick = 0; tick < 32; tick++) {
      await clock.advance('2s');
      loads.length = 0;
      await run(docs.getMany(all));
      perTick.push(loads.length);
    }
    expect([docs.stats().misses, perTick.reduce((a, b) => a + b)]).toEqual([before, 300]);
    expect(Math.max(...perTick)).toBeLessThan(30);
  });
});

describe('a value built from a disconnected answer', () => {
  test('has its label and its deadline under any lease, and stays out of the store', async () => {
    const { read, write, cut, mend, server, clock, pages, docs, writer } = await fleet();
    await read();
    await cut();
    await write();
    server.evictLog();
    server.evictEntries();
    await mend();
    const { disconnectedMs } = await docs.explain({ id: 1 });
    const built = await read(1, pages);
    expect(built).toMatchObject({ value: 0, outcome: 'miss', disconnectedMs });
    for (let i = 0; i < 10; i++) expect(pages.getIfFresh({ id: 1 })).toBe(0);
    expect(await pages.explain({ id: 1 })).toMatchObject({ reason: 'disconnected', disconnectedMs });
    expect(await read(1, writer.pages)).toMatchObject({ value: 1, outcome: 'miss' });
    await clock.advance(BOUND - disconnectedMs);
    expect(pages.getIfFresh({ id: 1 })).toBeUndefined();
  });

  test('takes none that is further behind than its own definition allows', async () => {
    const { read, write, cut, define, docs } = await fleet({}, { serveDisconnected: BOUND });
    const nested = define({ name: 'nested', load: (args, ctx) => ctx.get(docs, args) });
    const plain = define({ name: 'plain', load: (args) => docs.get(args) });
    await Promise.all([read(1), read(2)]);
    await cut();
    await Promise.all([write(1), write(2)]);
    expect((await read(1, nested)).value).toBe(1);
    expect(await read(2, plain)).toMatchObject({ disconnectedMs: expect.any(Number), notStored: {} });
  });

  test.for([
    ['alone', false],
    ['beside a read that allows it', true],
  ])('is not taken, through another definition, by one that opts out: %s', async ([, isShared]) => {
    const { read, write, cut, define, docs, run } = await fleet();
    const lists = define({
      name: 'list',
      load: (args, ctx) => ctx.get(docs, args),
      loadMany: (all, ctx) => Promise.all(all.map((one) => ctx.get(docs, one))),
    });
    const load = (args, ctx) => {
      if (isShared) void untracked(() => lists.get(args));
      return ctx.get(lists, args);
    };
    const strict = define({ name: 'strict', load, serveDisconnected: 0 });
    await read();
    await cut();
    await write();
    expect(await run(strict.get({ id: 1 }))).toBe(1);
  });

  test('is not what a bypass returns', async () => {
    const { read, write, cut, define, docs, run } = await fleet();
    const plain = define({ name: 'plain', load: (args) => docs.get(args) });
    await read();
    await cut();
    await write();
    expect(await run(plain.get({ id: 1 }, { bypass: true }))).toBe(1);
  });

  test('is labelled also when that answer only made a load in between fail', async () => {
    const { read, cut, define, docs } = await fleet();
    const check = async (args, ctx) => Promise.reject(new Error(`version ${await ctx.get(docs, args)}`));
    const checks = define({ name: 'check', load: check });
    const outer = define({ name: 'outer', load: (args, ctx) => ctx.get(checks, args).catch(({ message }) => message) });
    await read();
    await cut();
    expect(await read(1, outer)).toMatchObject({ value: 'version 0', disconnectedMs: expect.any(Number) });
  });

  test('keeps the earlier deadline, is no previous value, and primes nothing in the store', async () => {
    const { read, server, clock, define, docs, pages, writer } = await fleet(undefined, { serveDisconnected: '20s' });
    const previous = [];
    const load = async (args, ctx) => {
      previous.push(ctx.previous);
      const value = await ctx.get(docs, args);
      ctx.prime(pages, args, 'primed');
      return value;
    };
    const lists = define({ name: 'list', load, ttl: '1s', keepPrevious: '1h' });
    await read();
    server.evictLog();
    await clock.advance('3s');
    await read(1, lists);
    await clock.advance('1s');
    await read(1, lists);
    expect([previous, pages.getIfFresh({ id: 1 })]).toEqual([[undefined, undefined], 'primed']);
    expect((await read(1, writer.pages)).value).toBe(0);
    await clock.advance('20s');
    expect(pages.getIfFresh({ id: 1 })).toBeUndefined();
  });

  test('is labelled also when the inner definition only stands for a call to the origin', async () => {
    const { read, cut, define } = await fleet();
    const calls = define({ name: 'call', load: () => 0, [INTERNAL]: { transparent: true } });
    const outer = define({ name: 'outer', load: (args) => calls.get(args) });
    await read(1, calls);
    await cut();
    expect((await read(1, outer)).disconnectedMs).toBeGreaterThan(0);
  });

  test('is not handed to a read that began after its deadline', async () => {
    const { read, write, cut, mend, server, clock, define, docs, run } = await fleet();
    const load = async (args, ctx) => {
      const value = await ctx.get(docs, args);
      await new Promise((resolve) => clock.after(BOUND, resolve, 'foreground'));
      return value;
    };
    const slow = define({ name: 'slow', load, loadTimeout: '1h' });
    await read();
    await cut();
    await write();
    server.evictLog();
    await mend();
    const early = slow.get({ id: 1 });
    await clock.advance(BOUND - 1000);
    expect(await run(Promise.all([early, slow.get({ id: 1 })]))).toEqual([0, 1]);
  });
});

test('whatever happens, an old value is labelled and within the bound', async () => {
  const id = fc.nat(1);
  const step = fc.oneof(
    { weight: 5, arbitrary: fc.tuple(fc.constantFrom('docs', 'pages'), id) },
    { weight: 2, arbitrary: fc.tuple(fc.constant('write'), id) },
    { weight: 2, arbitrary: fc.tuple(fc.constant('wait'), fc.nat(6000)) },
    { weight: 2, arbitrary: fc.tuple(fc.constantFrom('cut', 'mend', 'flush')) },
  );
  const bound = 8000;
  let old = 0;
  const holds = async (steps) => {
    const world = await fleet({ serveDisconnected: bound });
    const confirmedAt = [[], []];
    for (const [kind, argument] of steps) {
      if (kind === 'cut' || kind === 'mend') world.link.isUp = kind === 'mend';
      else if (kind === 'flush') world.server.evictLog();
      else if (kind === 'wait') await world.clock.advance(argument);
      else if (kind === 'write') await world.write(argument).then(() => confirmedAt[argument].push(world.clock.now()));
      else {
        const began = world.clock.now();
        const { value, disconnectedMs } = await world.read(argument, world[kind]);
        if (value === confirmedAt[argument].length) continue;
        old++;
        expect(began - confirmedAt[argument][value]).toBeLessThanOrEqual(Math.min(bound, disconnectedMs));
      }
    }
  };
  await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 30, maxLength: 60 }), holds), { seed: 1, numRuns: 100 });
  expect(old).toBeGreaterThan(20);
});
