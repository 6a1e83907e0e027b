import { describe, expect, test } from 'vitest';
import { acme, ending, httpError, times, withHeldLoads, withOrigin } from '../engine.fixture.js';

const doc = (id, tenant = 'acme') => ({ tenant, id });

describe('origin limits', () => {
  test('loads beyond maxLoads queue in order, and those beyond maxQueue are refused', async () => {
    const { docs, loads, clock } = withHeldLoads({ maxLoads: 2, maxQueue: 2 });
    const reads = times(5, (id) => ending(docs.get(doc(id))));
    expect([await reads[4], loads.length]).toEqual(['SAFEHIT_OVERLOADED', 2]);
    for (let i = 0; i < 4; i++) {
      loads[i].resolve(loads[i].args.id);
      await clock.settle();
      expect(loads.length).toBe(Math.min(4, i + 3));
    }
    expect(await Promise.all(reads.slice(0, 4))).toEqual([0, 1, 2, 3]);
  });

  test('a queued load whose caller left never runs, and the wait for a turn is bounded', async () => {
    const { docs, loads, clock } = withHeldLoads({ maxLoads: 1, loadTimeout: '10s' });
    // After so long a wait, the newest goes first.
    const timeouts = [undefined, '1s', undefined, undefined];
    const reads = Promise.all(timeouts.map((timeout, id) => ending(docs.get(doc(id), { timeout }))));
    await clock.advance('9s');
    loads[0].resolve('first');
    await clock.advance('20s');
    expect(await reads).toEqual(['first', 'SAFEHIT_TIMEOUT', 'SAFEHIT_OVERLOADED', 'SAFEHIT_LOAD_TIMEOUT']);
    expect(loads.map(({ args }) => args.id)).toEqual([0, 3]);
  });

  test('a load that nobody waits for keeps its permit until it ends or times out', async () => {
    const { docs, loads, clock } = withHeldLoads({ maxLoads: 2 });
    const impatient = (id) => Promise.all([ending(docs.get(doc(id), { timeout: 10 })), clock.advance(10)]);
    for (let id = 0; id < 10; id++) await impatient(id);
    expect([loads.length, docs.stats().unknownOutcomes]).toEqual([2, 0]);
    loads[0].resolve('late');
    await clock.settle();
    expect(docs.stats().loadsRunning).toBe(1);
    await clock.advance('30s');
    expect(docs.stats()).toMatchObject({ loadsRunning: 0, unknownOutcomes: 1, entries: 1 });
  });

  test("a tenant's loads queue at its quota while another's run", async () => {
    const { docs, loads, clock } = withHeldLoads({}, { tenantQuota: { maxLoads: 1 } });
    for (const args of [doc(1), doc(2), doc(1, 'other')]) void docs.get(args);
    expect(loads.map(({ args }) => args.tenant)).toEqual(['acme', 'other']);
    loads[0].resolve('done');
    await clock.settle();
    expect(loads[2].args).toEqual(doc(2));
  });

  test('every caller is answered when more loads are in flight than the cache has room for', async () => {
    const { docs, origin } = withOrigin({}, { maxEntries: 2 });
    origin.answer = ({ id }) => id;
    expect(await Promise.all(times(5000, (id) => docs.get(doc(id))))).toEqual(times(5000, (id) => id));
  });

  test('background refreshes stay within their budget, and waitUntil gets them', async () => {
    const background = [];
    const options = { maxRefreshes: 2, waitUntil: (work) => background.push(work) };
    const { docs, loads, clock, prime } = withHeldLoads({ staleWhileRevalidate: '1h' }, options);
    for (let id = 0; id < 5; id++) await prime('old', doc(id));
    await clock.advance('2m');
    expect(await docs.getMany(times(5, (id) => doc(id)))).toEqual(times(5, () => 'old'));
    expect([loads.length, background.length]).toEqual([2, 2]);
  });

  test('warm-up keeps to its rate, skips what is cached and survives failures', async () => {
    const { docs, origin, clock } = withOrigin();
    await docs.get(doc(0));
    origin.answer = ({ id }) => (id === 3 ? Promise.reject(httpError(400)) : id);
    const report = docs.warm(
      times(21, (id) => doc(id)),
      { perSecond: 10 },
    );
    await clock.advance(950);
    expect(origin.calls).toBe(11);
    await clock.advance('1s');
    expect(await report).toMatchObject({ loaded: 19, cached: 1, failed: 1, errors: [{ status: 400 }] });
  });
});

describe('backoff', () => {
  test('when many identities fail, their tenant is throttled to probes, and recovers by itself', async () => {
    const { docs, origin, clock, fail } = withOrigin();
    let id = 0;
    const second = async () => {
      const [before, endings] = [origin.calls, []];
      for (let ms = 0; ms < 1000; ms++) endings.push(await ending(docs.get(doc(id++))).finally(() => clock.jump(1)));
      return { calls: origin.calls - before, endings: new Set(endings) };
    };
    fail(httpError(503));
    await second();
    const outage = await second();
    expect(outage.endings).toEqual(new Set([503, 'SAFEHIT_BACKOFF']));
    expect(outage.calls).toBeLessThan(40);
    origin.answer = () => 'up';
    expect(new Set(await docs.getMany(times(100, (id) => doc(id, 'other'))))).toEqual(new Set(['up']));
    for (let i = 0; i < 3; i++) await second();
    expect((await second()).endings).toEqual(new Set(['up']));
  });

  test('an overloaded origin gets all that it can take, and not much more', async () => {
    const { docs, origin, clock } = withOrigin();
    let [nextAt, served] = [0, 0];
    // 200 a second, with room for a burst of 5.
    origin.answer = async () => {
      const taken = nextAt <= clock.now();
      if (taken) nextAt = Math.max(nextAt, clock.now() - 25) + 5;
      await clock.sleep(5);
      return taken ? served++ : Promise.reject(httpError(503));
    };
    for (let ms = 0; ms < 5000; ms++) {
      for (const id of [2 * ms, 2 * ms + 1]) void ending(docs.get(doc(id)));
      await clock.advance(1);
    }
    expect(served).toBeGreaterThan(950);
    expect(origin.calls).toBeLessThan(2500);
  });

  test.each([0, 30])('bad rows fail no healthy key, also after a blip of %i failures', async (blip) => {
    const { docs, origin, clock, fail } = withOrigin();
    fail(httpError(503));
    for (let id = 0; id < blip; id++) await ending(docs.get(doc(-1 - id)));
    const pause = { headers: { 'retry-after': '3600' } };
    origin.answer = ({ id }) =>
      id < 3 ? Promise.reject(httpError(id === 0 ? 429 : 500, id === 0 ? pause : {})) : 'fine';
    for (let round = 0; round < 2500; round++) {
      for (const id of [0, 1, 2]) await ending(docs.get(doc(id)));
      if (round % 50 === 0 && (blip === 0 || round > 1500)) expect(await ending(docs.get(doc(3 + round)))).toBe('fine');
      clock.jump(2);
    }
    expect(origin.calls).toBeLessThan(100);
  });

  test('one identity that keeps failing does not close the origin to the rest', async () => {
    const { docs, origin } = withOrigin();
    origin.answer = ({ id }) => (id === 1 ? Promise.reject(httpError(500)) : 'fine');
    for (let i = 0; i < 5; i++) await ending(docs.get(acme));
    expect([await docs.get(doc(2)), await ending(docs.get(acme))]).toEqual(['fine', 'SAFEHIT_BACKOFF']);
  });

  test.each([
    () => ({ headers: { 'retry-after': '20' } }),
    () => ({ response: { headers: new Headers({ 'Retry-After': '20' }) } }),
    (clock) => ({ headers: { 'retry-after': new Date(clock.wallTime() + 20_000).toUTCString() } }),
  ])('Retry-After (form %#) is honoured for its key, with stale answers meanwhile', async (form) => {
    const { docs, origin, clock, fail } = withOrigin({ staleIfError: '1h' });
    await docs.get(acme);
    await clock.advance('2m');
    fail(httpError(429, form(clock)));
    await docs.get(acme);
    origin.answer = () => 'new';
    await clock.advance('19s');
    expect([await docs.get(acme), await ending(docs.get(doc(2))), origin.calls]).toEqual(['v1', 'new', 3]);
    await clock.advance('1s');
    expect(await docs.get(acme)).toBe('new');
  });
});

describe('under overload', () => {
  test('a long queue serves the newest first, and drops those that could not end in time', async () => {
    const { docs, origin, clock } = withOrigin({ maxLoads: 2 });
    origin.answer = () => clock.sleep(100).then(() => 'ok');
    const reads = [];
    // Five times what the origin can take, which in order of arrival would fail nearly all.
    for (let id = 0; id < 1000; id++) {
      reads.push(ending(docs.get(doc(id), { timeout: 500 })));
      await clock.advance(10);
    }
    await clock.advance('1s');
    const endings = await Promise.all(reads);
    const count = (kind) => endings.filter((one) => one === kind).length;
    expect(count('ok')).toBeGreaterThanOrEqual(198);
    expect(count('SAFEHIT_OVERLOADED')).toBeGreaterThan(700);
    expect(origin.calls - count('ok')).toBeLessThan(3);
  });

  test('an origin slower than every timeout still fills the cache', async () => {
    const { docs, origin, clock } = withOrigin({ maxLoads: 4 });
    origin.answer = () => clock.sleep(300).then(() => 'ok');
    let endings;
    for (let round = 0; round < 20; round++) {
      [endings] = await Promise.all([
        Promise.all(times(20, (id) => ending(docs.get(doc(id), { timeout: 100 })))),
        clock.advance(100),
      ]);
    }
    expect([new Set(endings), origin.calls]).toEqual([new Set(['ok']), 20]);
  });

  test.each(['invalidations', 'revisions'])(
    'at a thousand %s a second, three loads of a key run at most',
    async (how) => {
      let [version, running, most] = [0, 0, 0];
      const { docs, origin, clock } = withOrigin(how === 'revisions' ? { revisions: () => version } : {});
      origin.answer = async () => {
        const seen = version;
        most = Math.max(most, ++running);
        await clock.sleep(100);
        running--;
        return seen;
      };
      const reads = [];
      for (let ms = 0; ms < 250; ms++) {
        const least = ++version;
        if (how === 'invalidations') await docs.invalidate(acme);
        reads.push(
          docs.get(acme).then(
            (seen) => seen >= least,
            (error) => error.code === 'SAFEHIT_REVISION_UNSTABLE',
          ),
        );
        await clock.advance(1);
      }
      await clock.advance('1s');
      expect([most, new Set(await Promise.all(reads))]).toEqual([3, new Set([true])]);
    },
  );

  test.each([1, 128])('superseded loads that hang hold up no later read for long (maxLoads: %i)', async (maxLoads) => {
    const { docs, origin, clock } = withOrigin({ maxLoads });
    origin.answer = () => new Promise(() => {});
    for (let i = 0; i < 8; i++) {
      void ending(docs.get(acme));
      await clock.advance(300);
      await docs.invalidate(acme);
    }
    origin.answer = () => 'healthy';
    const read = ending(docs.get(acme, { timeout: 501 }));
    await clock.advance(501);
    expect(await read).toBe('healthy');
  });
});
