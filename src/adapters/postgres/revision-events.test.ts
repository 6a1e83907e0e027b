import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { createCache } from '../../index.js';
import { VirtualClock } from '../../testing/index.js';
import { reconcile, revisionEvents, startReconciler } from './index.js';

function setUp({ maxResources = 100, clock = undefined, ...definitionOptions } = {}) {
  const cache = createCache({ clock });
  const origin = new Map<number, { generation: number; permissionRevision: number }>();
  const documents = cache.define({
    name: 'document',
    scope: 'public',
    key: ['id'],
    ttl: '1h',
    negativeTtl: '1h',
    load: ({ id }: { id: number }) => origin.get(id) ?? null,
    ...definitionOptions,
  });
  const events = revisionEvents({ cache, definition: documents, maxResources });
  const commit = (id: number, generation: number, permissionRevision = 0) => {
    origin.set(id, { generation, permissionRevision });
    return { resource: { id }, generation, permissionRevision };
  };
  return { cache, origin, documents, events, commit };
}

describe('events', () => {
  test('a repeated or older event changes nothing; either counter moving invalidates', async () => {
    const { documents, events, commit } = setUp();
    const [older, newer] = [commit(7, 41, 8), commit(7, 42, 8)];
    expect(await events.apply(newer)).toBe('applied');
    await documents.get({ id: 7 });
    expect(await events.apply({ ...newer, resource: { id: '7' }, generation: '42' })).toBe('ignored');
    expect(await events.apply(older)).toBe('ignored');
    expect(documents.getIfFresh({ id: 7 })).toEqual({ generation: 42, permissionRevision: 8 });
    expect(await events.apply(commit(7, 42, 9))).toBe('applied');
    expect(await documents.get({ id: 7 })).toEqual({ generation: 42, permissionRevision: 9 });
  });

  test('in any order, and however much is forgotten, no read is behind an applied event', async () => {
    const steps = fc.array(fc.tuple(fc.constantFrom('generation', 'permissionRevision', 'deliver'), fc.nat()), {
      size: 'medium',
    });
    const neverBehind = fc.asyncProperty(steps, fc.constantFrom(2, 100), async (plan, maxResources) => {
      const { origin, documents, events, commit } = setUp({ maxResources });
      const published = [0, 1, 2, 3].map((id) => commit(id, 0));
      for (const [step, n] of plan) {
        if (step === 'deliver') {
          const event = published[n % published.length];
          await events.apply(event);
          const read = await documents.get(event.resource);
          expect(read.generation >= event.generation && read.permissionRevision >= event.permissionRevision).toBe(true);
        } else {
          const next = { ...origin.get(n % 4) };
          next[step]++;
          published.push(commit(n % 4, next.generation, next.permissionRevision));
        }
        expect(events.stats().remembered).toBeLessThanOrEqual(maxResources);
      }
    });
    await fc.assert(neverBehind, { seed: 5 });
  });

  test('an event whose invalidation failed is not remembered', async () => {
    const { cache, events, commit } = setUp();
    vi.spyOn(cache, 'invalidate').mockRejectedValueOnce(new Error('unconfirmed'));
    await expect(events.apply(commit(7, 1))).rejects.toThrow('unconfirmed');
    expect(await events.apply(commit(7, 1))).toBe('applied');
  });

  test('an older event that is confirmed last does not move the revision back', async () => {
    const { events, commit } = setUp();
    const [older, newer] = [commit(7, 1), commit(7, 2)];
    await Promise.all([events.apply(newer), events.apply(older)]);
    expect([events.isBehind({ id: 7 }, older), events.isBehind({ id: 7 }, newer)]).toEqual([true, false]);
  });

  test('a wrong number silences later events for ten minutes at most', async () => {
    const clock = new VirtualClock();
    const { events, commit } = setUp({ clock });
    await events.apply(commit(7, 1e9));
    await clock.advance(600_000);
    expect(await events.apply(commit(7, 2))).toBe('applied');
  });

  test.each([undefined, null, -1, 1.5, Number.NaN, 2 ** 53, '', '1e3', [1]])(
    'a counter of %j is refused',
    async (bad) => {
      const { events, commit } = setUp();
      const event = { ...commit(7, 1), permissionRevision: bad };
      await expect(events.apply(event)).rejects.toMatchObject({ code: 'SAFEHIT_INVALID_EVENT' });
    },
  );
});

describe('reconciliation', () => {
  const all = Array.from({ length: 25 }, (_, id) => ({ id }));
  const comparing = (origin) => ({
    revisionOf: (value) => value,
    authority: vi.fn((argsList) => argsList.map(({ id }) => origin.get(id))),
  });

  test('repairs a lost update, deletion and creation in bounded batches, and keeps the rest', async () => {
    const { origin, documents, commit } = setUp();
    for (const { id } of all.slice(1)) commit(id, 1);
    await documents.getMany(all);
    commit(0, 1);
    commit(12, 1, 1);
    origin.delete(24);
    const options = { ...comparing(origin), batchSize: 10 };
    expect(await reconcile(documents, options)).toMatchObject({ checked: 25, repaired: 3, batches: 3 });
    expect(options.authority.mock.calls.map(([argsList]) => argsList.length)).toEqual([10, 10, 5]);
    expect(all.filter((args) => documents.getIfFresh(args) === undefined)).toEqual([{ id: 0 }, { id: 12 }, { id: 24 }]);
  });

  test("compares the definition's own revisions when it has them", async () => {
    const { documents } = setUp({ revisions: () => ({ a: 1, b: 2n }) });
    await documents.getMany(all.slice(0, 2));
    const authority = (argsList) => argsList.map(({ id }) => ({ b: 2n, a: 1 + id }));
    expect(await reconcile(documents, { authority })).toMatchObject({ checked: 2, repaired: 1 });
  });

  test('refuses to compare nothing, or a short answer', async () => {
    const { documents } = setUp();
    await documents.get({ id: 1 });
    await expect(reconcile(documents, { authority: () => [null] })).rejects.toThrow('revisionOf');
    await expect(reconcile(documents, { authority: () => [], revisionOf: () => 1 })).rejects.toThrow('one revision');
  });

  test('the job reports each pass, outlives a failure, and stops', async () => {
    const clock = new VirtualClock();
    const { origin, documents, commit } = setUp({ clock });
    await documents.get({ id: 1 });
    commit(1, 1);
    const options = { ...comparing(origin), every: '1m', onReport: vi.fn(), onError: vi.fn() };
    options.authority.mockRejectedValueOnce(new Error('away'));
    const job = startReconciler(documents, options);
    await clock.advance(150_000);
    await job.close();
    await clock.advance(150_000);
    expect(options.onError.mock.calls).toEqual([[new Error('away')]]);
    expect(options.onReport.mock.calls).toMatchObject([[{ repaired: 1 }]]);
  });
});
