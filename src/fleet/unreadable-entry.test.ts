// An entry that the server holds and cannot deliver, as when it is too large for the deadline.
import { expect, test } from 'vitest';
import { acme, withOrigin } from '../core/engine.fixture.js';
import { VirtualClock } from '../testing/index.js';
import { SimulatedServer } from '../tools/simulation/server.js';
import { simulatedBackend } from '../tools/simulation/store.js';
import { CoherentTier } from './coherent-tier.js';

/** Two processes, of which the first has stored an entry that has gone stale and can no longer be read. */
async function withUnreadableEntry() {
  const clock = new VirtualClock();
  const server = new SimulatedServer(clock);
  let isReadable = true;
  const failing =
    (read) =>
    (...args) =>
      isReadable ? read(...args) : clock.sleep(100).then(() => Promise.reject(new Error('unreadable')));
  const open = (session) => {
    const backend = simulatedBackend(session, server);
    const { entries } = backend;
    return { ...backend, entries: { ...entries, get: failing(entries.get), getSmall: failing(entries.getSmall) } };
  };
  const store = { connect: (host) => new CoherentTier(host, open) };
  const [first, second] = [1, 2].map(() => withOrigin({ ttl: '1s', staleWhileRevalidate: '1h' }, { clock, store }));
  await Promise.all([first.docs.get(acme), clock.advance('2s')]);
  isReadable = false;
  return { clock, first, second };
}

test('a refresh loads without the lease rather than asking for it for ever', async () => {
  const { clock, first } = await withUnreadableEntry();
  expect(await first.docs.get(acme)).toBe('v1');
  await clock.advance(250);
  expect(first.docs.getIfFresh(acme)).toBe('v2');
});

test('a read loads after the second failure, and keeps the value in memory', async () => {
  const { clock, second } = await withUnreadableEntry();
  void second.docs.get(acme);
  await clock.advance(250);
  expect(second.docs.getIfFresh(acme)).toBe('v1');
});
