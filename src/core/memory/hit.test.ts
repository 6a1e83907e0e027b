// The hit path is the guard's only shortcut. A listener turns it off, so two caches that see the same events, one of
// them with a listener, must give the same answers, ask the same questions and count the same.
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { ending, httpError, testCache } from '../engine.fixture.js';

const VALUES = [{ title: 'plain' }, Buffer.from('copied'), null, undefined, 0, httpError(422)];
const REVISIONS = [
  1,
  '1',
  0,
  -0,
  null,
  { a: 1 },
  { a: 1, b: 2 },
  { b: 2, a: 1 },
  { a: { b: 1 } },
  [1],
  { 0: 1 },
  {},
  new Date(1),
  undefined,
];
const id = fc.nat(VALUES.length - 1);
const step = (kind, fields) => fc.record({ kind: fc.constant(kind), ...fields });
const scripts = fc.array(
  fc.oneof(
    {
      weight: 14,
      arbitrary: step('read', {
        id,
        how: fc.constantFrom('get', 'get', 'getIfFresh', 'getMany'),
        user: fc.constantFrom('ok', 'ok', 'ok', 'no', 'later', 'throw'),
      }),
    },
    step('invalidate', {
      id,
      by: fc.constantFrom('resource', 'tag', 'other', 'other', 'tenant', 'shape'),
      soft: fc.boolean(),
    }),
    step('wait', { ms: fc.constantFrom(1, 10, 39, 50) }),
    step('revise', { to: fc.nat(REVISIONS.length - 1) }),
    step('renew', {}),
  ),
  { minLength: 60, maxLength: 150 },
);
const shapes = fc.record({
  revised: fc.boolean(),
  authorized: fc.boolean(),
  earlyRefresh: fc.constantFrom(0, 20),
  tags: fc.nat(3),
  nested: fc.boolean(),
});

async function play(script, { revised, authorized, earlyRefresh, tags, nested }, watched) {
  const ids = new Map();
  const hashTag = (text) => ids.get(text) ?? ids.set(text, 1 + 1024 * ids.size).get(text);
  const tier = { hashTag, catchUp() {}, invalidate: async () => ({}), status: () => ({}) };
  const connect = vi.fn(() => tier);
  const { cache, clock, define } = testCache({ maxEntries: 8, store: { connect } });
  const [[host]] = connect.mock.calls;
  host.trustUntil(150);
  if (watched) cache.onDecision(() => {});
  const log = [];
  let revision = REVISIONS[0];
  const inner = define({ name: 'inner', shared: false, load: () => 1, revisions: () => revision ?? null });
  const docs = define({
    shared: false,
    ttl: 100,
    staleWhileRevalidate: 20,
    earlyRefresh,
    stableErrors: [{ match: () => true, ttl: 100 }],
    tags: ({ id }) => ['a', 'b', `row:${id}`].slice(3 - tags),
    async load(args, ctx) {
      log.push(`load ${args.id}`);
      if (nested && args.id === 0) await ctx.get(inner, args);
      if (VALUES[args.id] instanceof Error) throw VALUES[args.id];
      return VALUES[args.id];
    },
    revisions: revised ? () => revision : undefined,
    authorize: !authorized
      ? undefined
      : (args, value, user) => {
          log.push(['authorize', args, value, user]);
          if (user === 'throw') throw httpError(500);
          return user === 'later' ? Promise.resolve(true) : user === 'ok';
        },
  });
  const actions = {
    async read({ id, how, user }) {
      const args = { tenant: 'acme', id };
      log.push(await ending((async () => docs[how](how === 'getMany' ? [args] : args, { context: user }))()));
    },
    invalidate({ id, by, soft }) {
      const shape = ['safehit:shape:doc other'];
      const targets = {
        resource: docs.tagsFor({ tenant: 'acme', id }),
        tag: [`row:${id}`],
        other: [`other:${id}`],
        shape,
      };
      return cache.invalidate(by === 'tenant' ? { tenant: 'acme' } : { tags: targets[by] }, { soft });
    },
    wait: ({ ms }) => clock.jump(ms),
    revise({ to }) {
      revision = REVISIONS[to];
    },
    renew: () => host.trustUntil(clock.now() + 100),
  };
  for (const action of script) {
    await actions[action.kind](action);
    await clock.settle();
  }
  return { log, stats: docs.stats(), tenant: cache.tenantStats('acme') };
}

test('the hit path answers as the whole guard does', async () => {
  let hits = 0;
  const property = fc.asyncProperty(scripts, shapes, async (script, shape) => {
    const quick = await play(script, shape, false);
    expect(quick).toEqual(await play(script, shape, true));
    hits += quick.stats.hits;
  });
  await fc.assert(property, { seed: 12, numRuns: 300 });
  expect(hits).toBeGreaterThan(3000);
});

test('an entry that leaves its slot while a callback runs is not mistaken for the next one there', async () => {
  const { define, cache } = testCache({ maxEntries: 1, policy: 'lru' });
  const other = define({ name: 'other', load: () => 'other' });
  let evict = () => {};
  const docs = define({ load: () => 'mine', authorize: () => evict() ?? true });
  const args = { tenant: 'acme', id: 1 };
  const filler = define({
    name: 'filler',
    load: (_args, ctx) => new Promise(() => (evict = () => ctx.prime(other, args, 'other'))),
  });
  for (let i = 0; i < 4; i++) await docs.get(args);
  void filler.get(args);
  expect(await docs.get(args)).toBe('mine');
  expect(cache.hottestKeys()).toEqual([]);
});
