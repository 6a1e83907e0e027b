import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { cached, gate, newSite, onRedis, poolOn, servers, until, useServers } from './site.fixture.js';

// A server that acknowledges commits before they are on disk, which the journal must override.
useServers({ fsync: 'off', synchronous_commit: 'off', wal_writer_delay: '10s' });

/** A sink that records its calls, and finishes none until `resume.open()`. */
function heldSink() {
  const [calls, resume] = [[], gate()];
  const sink = (write) => {
    calls.push(write);
    return resume.opened;
  };
  return { calls, resume, sink };
}

async function heldJournal(options = {}) {
  const site = await newSite();
  const app = await site.app();
  const held = heldSink();
  onTestFinished(() => held.resume.open());
  return { site, ...app, ...held, journal: app.outbox.journal({ name: 'held', sink: held.sink, ...options }) };
}

test('reads in every process see a pending write, and then the sink', async () => {
  const site = await newSite();
  const slowStore = new Map([['a', 'old']]);
  const resume = gate();
  const sink = ({ key, value }) => resume.opened.then(() => slowStore.set(key, value));
  const [writer, reader] = [await site.app(onRedis()), await site.app(onRedis())].map(({ outbox, cache }) => {
    const journal = outbox.journal({ name: 'profiles', sink });
    const load = ({ id }: { id: string }, ctx) => journal.read(id, ctx, () => slowStore.get(id));
    return { journal, profiles: cache.define({ name: 'profile', scope: 'public', key: ['id'], ttl: '1h', load }) };
  });
  await cached(reader.profiles, { id: 'a' });
  expect(await writer.journal.write('a', 'new')).toEqual({ outcome: 'confirmed', value: { duplicate: false } });
  expect([await reader.profiles.get({ id: 'a' }), slowStore.get('a')]).toEqual(['new', 'old']);
  resume.open();
  await reader.journal.drain();
  expect(await reader.journal.read('a', null, () => `sink: ${slowStore.get('a')}`)).toBe('sink: new');
});

test('writes during a slow call coalesce into the latest', async () => {
  const { journal, calls, resume } = await heldJournal();
  await journal.write('a', 0);
  await until('the first call', () => calls.length === 1);
  for (let value = 1; value <= 20; value++) await journal.write('a', value);
  expect(calls).toHaveLength(1);
  resume.open();
  await journal.drain();
  expect(calls.map((call) => call.value)).toEqual([0, 20]);
  expect(journal.stats()).toMatchObject({ written: 21, coalesced: 20, delivered: 2 });
});

test("a write that commits as a call ends does not hold its key up, whatever the database's isolation", async () => {
  const site = await newSite();
  const pool = poolOn(site.url, { options: '-c default_transaction_isolation=serializable' });
  const { calls, resume, sink } = heldSink();
  const journal = (await site.app({}, { pool })).outbox.journal({ name: 'strict', sink, timeout: '1h' });
  await journal.write('a', 1);
  await until('the first call', () => calls.length === 1);
  const writer = await site.session();
  await writer.query("BEGIN; SELECT safehit.journal_write('strict default', 'a', '2', 'second', NULL, 0, 10)");
  resume.open();
  await until('the two to meet', () => site.count('pg_locks WHERE NOT granted'));
  await writer.query('COMMIT');
  await until('the second call', () => calls.at(-1).value === 2, 10_000);
});

test('with several processes and a failing sink, each key has one call at a time, in order', async () => {
  const site = await newSite();
  const [busy, latest, faults] = [new Set(), new Map(), []];
  let calls = 0;
  const sink = async ({ key, value, sequence }) => {
    const before = latest.get(key) ?? { value: 0, sequence: 0 };
    if (busy.has(key) || value < before.value || sequence < before.sequence) faults.push({ key, value, before });
    busy.add(key);
    latest.set(key, { value, sequence });
    await sleep(calls % 7);
    busy.delete(key);
    if (++calls % 9 === 0) throw new Error('flaky');
  };
  const journals = [await site.app(), await site.app()].map(({ outbox }) => outbox.journal({ name: 'shared', sink }));
  const keys = ['a', 'b', 'c', 'd', 'e'];
  await Promise.all(
    keys.map(async (key) => {
      for (let value = 1; value <= 40; value++) await journals[value % 2].write(key, value);
    }),
  );
  await journals[0].drain();
  expect(faults).toEqual([]);
  expect(keys.map((key) => latest.get(key).value)).toEqual([40, 40, 40, 40, 40]);
});

test('a retry under its idempotency key cannot undo a later write', async () => {
  const { journal, resume, calls } = await heldJournal();
  resume.open();
  await journal.write('a', 'first', { idempotencyKey: 'one' });
  await journal.write('a', 'second', { idempotencyKey: 'two' });
  await journal.drain();
  expect((await journal.write('a', 'first', { idempotencyKey: 'one' })).value).toEqual({ duplicate: true });
  await expect(journal.write('a', 'third', { idempotencyKey: 'one' })).rejects.toMatchObject({
    code: 'SAFEHIT_IDEMPOTENCY_CONFLICT',
  });
  await journal.drain();
  expect(calls.at(-1)).toMatchObject({ value: 'second', idempotencyKey: 'two' });
});

test('idempotency keys are forgotten after a day', async () => {
  const { journal, site } = await heldJournal();
  for (const idempotencyKey of ['one', 'two']) await journal.write('a', 1, { idempotencyKey });
  await site.pool.query("UPDATE safehit.journal_receipts SET written_at = now() - interval '25 hours'");
  await journal.write('a', 1, { idempotencyKey: 'three' });
  expect(await site.count('safehit.journal_receipts')).toBe(1);
});

test('a call that times out is aborted, reported and replayed under the same key', async () => {
  const { journal, calls, resume, errors } = await heldJournal({ timeout: 300 });
  await journal.write('a', 1);
  await until('the replay', () => calls.length >= 2);
  resume.open();
  await journal.drain();
  expect(calls[0].signal.aborted).toBe(true);
  expect(calls[1]).toMatchObject({ idempotencyKey: calls[0].idempotencyKey, sequence: calls[0].sequence });
  expect(errors[0]).toMatchObject({ code: 'SAFEHIT_SINK_FAILED', cause: { code: 'SAFEHIT_TIMEOUT' } });
});

test('a full journal refuses further keys, takes known ones, and recovers', async () => {
  const { journal, resume } = await heldJournal({ maxPending: 3, concurrency: 2 });
  for (const key of ['a', 'b', 'c', 'a']) await journal.write(key, 1);
  const overflow = () => journal.write('d', 1, { idempotencyKey: 'retry me' });
  await expect(overflow()).rejects.toMatchObject({ code: 'SAFEHIT_JOURNAL_FULL' });
  await until('the backlog to show', () => journal.stats().backlog === 3);
  expect(journal.stats()).toMatchObject({ inFlight: 2, rejected: 1 });
  resume.open();
  await journal.drain();
  expect((await overflow()).value).toEqual({ duplicate: false });
});

test('an acknowledged write survives a crash of PostgreSQL and of its process', async () => {
  const { journal, site } = await heldJournal({ delay: '1h' });
  await journal.write('a', { kept: true });
  await servers.postgres.restart();
  await journal.close();
  await expect(journal.write('a', 1)).rejects.toMatchObject({ code: 'SAFEHIT_CLOSED' });
  await until('a connection', () => site.pool.query('UPDATE safehit.journal SET due_at = now()'));
  const values = [];
  await (await site.app()).outbox.journal({ name: 'held', sink: ({ value }) => values.push(value) }).drain();
  expect(values).toEqual([{ kept: true }]);
});

test("a key's claim survives a crash of PostgreSQL, so no later write overtakes the call under way", async () => {
  const { journal, site, calls } = await heldJournal();
  await journal.write('a', 1);
  await until('the call', () => calls.length === 1);
  void journal.close(); // So that it claims nothing again.
  await servers.postgres.restart();
  const { rows } = await (await site.session()).query('SELECT claim IS NOT NULL AS claimed FROM safehit.journal');
  expect(rows).toEqual([{ claimed: true }]);
});

test('any JSON value is read back as written, and anything else is refused', async () => {
  const { journal } = await heldJournal();
  const readsBack = fc.asyncProperty(fc.json({ stringUnit: 'binary' }), async (json) => {
    await journal.write('a', JSON.parse(json));
    expect(JSON.stringify(await journal.read('a', null, () => 'sink'))).toBe(json);
  });
  await fc.assert(readsBack, { seed: 5, numRuns: 40, examples: [['"\\u0000\\ud800"'], ['null']] });
  const cycle = [];
  cycle.push(cycle);
  for (const value of [undefined, { at: new Date() }, [Number.NaN], 1n, new Map(), cycle, 'x'.repeat(2 ** 20)]) {
    await expect(journal.write('a', value)).rejects.toMatchObject({ code: 'SAFEHIT_INVALID_WRITE' });
  }
  for (const key of ['', 7, 'a\0', 'x'.repeat(513)]) {
    await expect(journal.write(key, 1)).rejects.toMatchObject({ code: 'SAFEHIT_INVALID_WRITE' });
  }
});
