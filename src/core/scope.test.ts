// A load knows what it read, also through a plain `get`.
import { AsyncLocalStorage } from 'node:async_hooks';
import { afterEach, describe, expect, test, vi } from 'vitest';
import { untracked } from '../index.js';
import { acme, ending, httpError, testCache, times, withOrigin } from './engine.fixture.js';

const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
afterEach(() => warn.mockClear());
const warnings = () => warn.mock.calls.map(([message]) => message);

function withPages(read, inner = {}, outer = {}) {
  const made = withOrigin(inner);
  return {
    ...made,
    pages: made.define({ name: 'page', ttl: '1h', load: (args, ctx) => read(made.docs, args, ctx), ...outer }),
  };
}

describe.each([
  ['get', (docs, args) => docs.get(args)],
  ['getMany', async (docs, args) => (await docs.getMany([args]))[0]],
  ['getDetailed', async (docs, args) => (await docs.getDetailed(args)).value],
  ['getIfFresh', (docs, args) => docs.getIfFresh(args) ?? docs.get(args)],
  ['a lazy query', (docs, args) => ({ ['the'.concat('n')]: (resolve) => resolve(docs.get(args)) })],
  ['a get in a callback', (docs, args) => new Promise((resolve) => setImmediate(() => resolve(docs.get(args))))],
])('through %s', (_how, read) => {
  test.each(['a load', 'a hit'])('the outer value goes with the inner one, which was %s', async (was) => {
    const { docs, pages } = withPages(read);
    for (let i = 0; was === 'a hit' && i < 10; i++) await docs.get(acme);
    expect(await pages.getDetailed(acme)).toMatchObject({ value: 'v1', freshForMs: 60_000 });
    expect(pages.getIfFresh(acme)).toBe('v1');
    await docs.invalidate(acme);
    expect([await pages.get(acme), warnings()]).toEqual(['v2', []]);
  });
});

test("every waiter of an inner load inherits from its result, and the inner load nothing from the outer's", async () => {
  const { docs, pages, origin, clock, cache } = withPages(
    (docs, _args, ctx) => ctx.addTags(['outer']) ?? docs.get(acme),
  );
  origin.answer = (_args, ctx) => clock.sleep(5).then(() => ctx.addTags(['inner']) ?? 'value');
  const both = [1, 2].map((id) => ({ ...acme, id }));
  for (const [tag, left] of [
    ['outer', 'value'],
    ['inner', undefined],
  ]) {
    await Promise.all([pages.getMany(both), clock.advance(5)]);
    await cache.invalidate({ tags: [tag] });
    expect([both.filter((args) => pages.getIfFresh(args)), docs.getIfFresh(acme)]).toEqual([[], left]);
  }
});

test("128 loaders that each call their own definition's get do not stall", async () => {
  const { define } = testCache();
  const docs = define({ load: async ({ tenant, id }) => (id < 128 ? docs.get({ tenant, id: 128 + (await id) }) : id) });
  expect(await Promise.all(times(128, (id) => docs.get({ ...acme, id })))).toEqual(times(128, (id) => 128 + id));
});

describe.each([
  ['a narrower scope', { scope: 'principal' }, (who) => ({ ...acme, principal: who }), /narrow the outer scope/],
  ["another tenant's value", {}, (who) => ({ tenant: who, id: 1 }), /another tenant's/],
  ['a definition with authorize', { authorize: () => true }, (who) => ({ ...acme, id: who }), /skip its authorize/],
])('a loader that reads %s', (_what, inner, argsOf, why) => {
  const user = new AsyncLocalStorage();
  const load = (args) => Object.values(args).find((field) => /^u\d/.test(field));
  const readAs = (definition, ...users) => users.map((who) => user.run(who, () => ending(definition.get(acme))));

  test('answers only its own caller, stores nothing at any level, and is reported once', async () => {
    const { pages, define, clock } = withPages((docs) => clock.sleep(1).then(() => docs.get(argsOf(user.getStore()))), {
      ...inner,
      load,
    });
    const site = define({ name: 'site', load: (args) => pages.get(args) });
    for (const definition of [pages, site]) {
      const reads = Promise.all(readAs(definition, 'u1', 'u2', 'u3'));
      await clock.advance(5);
      expect([await reads, definition.stats().entries]).toEqual([['u1', 'u2', 'u3'], 0]);
    }
    expect(warnings()).toEqual([expect.stringMatching(why)]);
    expect(warnings()[0]).toMatch(/^page is not cached: it read doc.*untracked/);
  });

  test('sends the other waiters away at once, so that they get neither its delay nor its error', async () => {
    const read = async (docs) => {
      const who = await docs.get(argsOf(await user.getStore()));
      return who === 'u1' ? clock.sleep('1s').then(() => Promise.reject(httpError(503))) : who;
    };
    const { pages, clock } = withPages(read, { ...inner, load });
    const [first, second] = readAs(pages, 'u1', 'u2');
    expect(await second).toBe('u2');
    await clock.advance('1s');
    expect(await first).toBe(503);
  });
});

test('nested reads run side by side when blocked loaders hold every permit', async () => {
  const { define, clock } = testCache();
  const load = async ({ tenant, id }) => {
    await clock.sleep(50);
    for (let child = 1; id < 128 && child <= 10; child++) await docs.get({ tenant, id: 128 * child + id });
    return clock.now();
  };
  const docs = define({ load });
  const reads = Promise.all(times(128, (id) => docs.get({ ...acme, id })));
  await clock.advance('1s');
  expect(Math.max(...(await reads))).toBe(550);
});

test('a circle of plain reads is an error only if it does not end by itself', async () => {
  const { define, clock } = testCache();
  const prefetches = [];
  const users = define({
    name: 'user',
    load: (args) => (args.id === 1 ? prefetches.push(feeds.get(args)) && clock.sleep(5) : feeds.get(args)),
  });
  const feeds = define({ name: 'feed', load: (args) => users.get(args).then(() => 'feed') });
  const reads = [1, 2].map((id) => ending(users.get({ ...acme, id })));
  await clock.advance('1s');
  expect([await prefetches[0], await reads[1]]).toEqual(['feed', 'SAFEHIT_NESTED_CYCLE']);
});

test.each([
  ['was refused by authorize', { authorize: () => false }, (docs, args) => docs.getIfFresh(args) ?? 'fallback'],
  ['had been aborted', {}, (docs, args) => docs.get(args, { signal: AbortSignal.abort() }).catch(() => 'fallback')],
])('the fallback for a read that %s is not stored', async (_how, inner, read) => {
  const { pages } = withPages(read, inner);
  expect([await pages.get(acme), pages.stats().entries]).toEqual(['fallback', 0]);
});

test('a refresh waits for fresh inner values, so that it can be stored', async () => {
  const windows = { ttl: '1m', staleWhileRevalidate: '1h' };
  const { pages, define, clock } = withPages((docs, args) => docs.get(args), windows, windows);
  const site = define({ name: 'site', ...windows, load: (args) => pages.get(args) });
  await site.get(acme);
  await clock.advance('2m');
  expect(await site.get(acme)).toBe('v1');
  await clock.settle();
  expect(site.getIfFresh(acme)).toBe('v2');
});

test('a value built from a stale one is returned and not stored', async () => {
  const { docs, pages, clock } = withPages(
    (docs, args) => docs.get(args),
    { staleWhileRevalidate: '1h' },
    { staleWhileRevalidate: '1h' },
  );
  await docs.get(acme);
  await clock.advance('2m');
  expect(await pages.getDetailed(acme)).toMatchObject({ value: 'v1', notStored: { reason: 'nested-not-stored' } });
  await clock.settle();
  expect([await pages.get(acme), pages.getIfFresh(acme)]).toEqual(['v2', 'v2']);
});

test('a value of another cache, whose invalidations would not reach it, keeps the outer value out', async () => {
  const { docs } = withOrigin({ revisions: () => 1 });
  const { pages } = withPages((_own, args) => docs.get(args));
  expect([await pages.get(acme), pages.stats().entries, warnings()]).toEqual([
    'v1',
    0,
    [expect.stringMatching(/another cache/)],
  ]);
});

test.each([
  ['none', () => undefined, [undefined], 1],
  ["the outer read's", (ctx) => ctx.context, ['first', 'second'], 1],
  ['its own', () => 'own', ['own'], 0],
])(
  'inherited revisions are asked only with a context that suits them: %s',
  async (_which, contextOf, expected, entries) => {
    let generation = 1;
    const contexts = new Set();
    const revisions = (_args, context) => contexts.add(context) && generation;
    const { pages } = withPages((docs, args, ctx) => docs.get(args, { context: contextOf(ctx) }), { revisions });
    for (const context of ['first', 'second']) expect(await pages.get(acme, { context })).toBe('v1');
    generation = 2;
    expect([await pages.get(acme, { context: 'second' }), [...contexts], pages.stats().entries]).toEqual([
      'v2',
      expected,
      entries,
    ]);
  },
);

describe('outside the scope', () => {
  const withSession = () => {
    const made = testCache();
    const sessions = made.define({ name: 'session', scope: 'principal', key: [], load: () => 'session' });
    return { ...made, peek: () => sessions.get({ tenant: 'acme', principal: 'u1' }) };
  };

  test.each([
    [
      'untracked',
      ({ peek }) =>
        () =>
          untracked(peek),
    ],
    [
      'revisions',
      ({ define, peek }) =>
        (
          (inner) => () =>
            inner.get(acme)
        )(define({ name: 'inner', load: () => 1, revisions: peek })),
    ],
    [
      'listeners',
      ({ cache, define, peek }) => {
        const inner = define({ name: 'inner', load: () => 1 });
        cache.onDecision(({ definition }) => definition === 'inner' && peek());
        return () => inner.get(acme);
      },
    ],
  ])('are the reads made by %s', async (_what, makeRead) => {
    const made = withSession();
    const read = makeRead(made);
    const pages = made.define({ name: 'page', load: () => read().then(() => 'page') });
    expect([await pages.get(acme), pages.stats().entries, warnings()]).toEqual(['page', 1, []]);
  });

  test('is whatever a loader leaves running', async () => {
    const { define, peek } = withSession();
    const later = [];
    const pages = define({ load: () => later.push(new Promise(setImmediate).then(peek)) && 'page' });
    await pages.get(acme);
    expect([await later[0], pages.getIfFresh(acme), warnings()]).toEqual(['session', 'page', []]);
  });

  test('is a background refresh that a nested read starts', async () => {
    const { define, peek, clock } = withSession();
    const inner = define({
      name: 'inner',
      scope: 'public',
      earlyRefresh: '30s',
      load: () => (clock.now() === 0 ? 1 : peek()),
    });
    const pages = define({
      name: 'page',
      load: () =>
        inner
          .get({ id: 1 })
          .then(() => clock.sleep(1))
          .then(() => 'page'),
    });
    await inner.get({ id: 1 });
    await clock.advance('40s');
    await Promise.all([pages.get(acme), clock.advance(1)]);
    expect([pages.getIfFresh(acme), inner.stats().refreshes]).toEqual(['page', 1]);
  });
});
