// Takeovers, endings and bounded reads, on the simulated server and on Redis.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { urlDriver } from '../../src/adapters/redis/node-redis.js';
import { RedisBackend } from '../../src/adapters/redis/redis-backend.js';
import { systemClock } from '../../src/core/clock.js';
import { headOf } from '../../src/fleet/backend.js';
import { SimulatedServer } from '../../src/tools/simulation/server.js';
import { simulatedBackend } from '../../src/tools/simulation/store.js';
import { startRedis, until } from '../servers/redis.js';

let redis;
beforeAll(async () => {
  redis = await startRedis();
});
afterAll(() => redis.stop());

const LONG = 60_000;
const entry = (length = 40) => 'x'.repeat(length);

function connect(kind) {
  const namespace = systemClock.token();
  const server = new SimulatedServer(systemClock);
  return ['a', 'b', 'c'].map((process) => {
    const heard = [];
    const onMessage = (message) => heard.push(message);
    const session = { clock: systemClock, namespace, process, fingerprint: 'ours', onMessage };
    const backend =
      kind === 'Redis' ? new RedisBackend(urlDriver(redis.url), session) : simulatedBackend(session, server);
    onTestFinished(() => backend.close());
    return Object.assign(backend.entries, { heard, listen: () => backend.listen() });
  });
}

describe.each(['simulated', 'Redis'])('the %s entries', (kind) => {
  test('let one successor take over, fence the holder, and keep the waiters', async () => {
    const [a, b, c] = connect(kind);
    await c.listen();
    await a.claim('key', '', 'first', LONG);
    expect((await c.watch('key')).holder).toEqual({ token: 'first', progressAt: expect.any(Number) });
    expect(await b.claim('key', '', 'second', LONG, 'first')).toBe('granted');
    expect(await b.claim('key', '', 'second', LONG, 'first')).toBe('granted');
    expect(await a.claim('key', '', 'third', LONG, 'first')).toBe('held');
    expect(await a.store('key', 'first', entry(), LONG)).toBe(false);
    expect(await b.store('key', 'second', entry(), LONG)).toBe(true);
    await until('the message', () => c.heard.length === 1);
    const state = await c.watch('key');
    expect(state).toMatchObject({
      head: headOf(entry()),
      holder: undefined,
      ending: { token: 'second', failed: false },
    });
  });

  test('tell waiters how a lease ended, and refuse to take over one that has', async () => {
    const [a, b] = connect(kind);
    await a.claim('key', '', 'unwatched', LONG);
    await a.release('key', 'unwatched', false, true);
    expect(await b.watch('key')).toEqual({ time: expect.any(Number), head: '' });
    await a.claim('key', '', 'first', LONG);
    const before = await b.watch('key');
    await a.release('key', 'first', false, true);
    const { ending, time } = await b.watch('key');
    expect(ending).toMatchObject({ token: 'first', failed: true });
    expect([before.time <= ending.time, ending.time <= time]).toEqual([true, true]);
    expect(await b.claim('key', '', 'second', LONG, 'first')).toBe('changed');
    expect(await b.claim('key', '', 'second', LONG)).toBe('granted');
  });

  test('note progress only when a renewal reports it', async () => {
    const [a, b] = connect(kind);
    await a.claim('key', '', 'first', LONG);
    const { progressAt } = (await b.watch('key')).holder;
    await until('time to pass', async () => (await b.watch('key')).time > progressAt);
    await a.renew('key', 'first', LONG, 'running');
    await a.renew('key', 'other', LONG, 'progressed');
    expect((await b.watch('key')).holder.progressAt).toBe(progressAt);
    await a.renew('key', 'first', LONG, 'progressed');
    expect((await b.watch('key')).holder.progressAt).toBeGreaterThan(progressAt);
  });

  test('renew an overdue lease only once its waiters stay away', async () => {
    const [a, b] = connect(kind);
    await b.listen();
    await a.claim('key', '', 'first', LONG);
    await b.watch('key');
    // A renewal that took effect would end the lease at once.
    await a.renew('key', 'first', 1, 'overdue');
    await until('the waiter to be woken', () => b.heard.length === 1);
    const { time } = await b.watch('other');
    await until('time to pass', async () => (await b.watch('other')).time > time + 2);
    expect((await b.watch('key')).holder?.token).toBe('first');
    for (let i = 0; i < 2; i++) await a.renew('key', 'first', 1, 'overdue');
    await until('time to pass', async () => (await b.watch('key')).holder === undefined);
  });

  test('hold back what does not fit, and give a size that covers it', async () => {
    const [a] = connect(kind);
    const texts = { small: entry(), large: entry(100_000), medium: entry(13_000), again: entry(13_000) };
    for (const [key, text] of Object.entries(texts)) {
      await a.claim(key, '', 'token', LONG);
      await a.store(key, 'token', text, LONG);
    }
    const [small, missing, large, medium, again] = await a.getSmall(
      ['small', 'none', 'large', 'medium', 'again'],
      24_576,
    );
    expect([small, missing, medium]).toEqual([texts.small, null, texts.medium]);
    expect(large).toSatisfy((size) => size >= 100_000 && size <= 200_000);
    expect(again).toSatisfy((size) => size >= 13_000 && size <= 26_000);
    expect(await a.getSmall(['large'], 1)).toEqual([large]);
    expect(await a.getSmall(['none', 'large'], 2 ** 20)).toEqual([null, texts.large]);
  });
});
