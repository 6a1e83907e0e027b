// Random reads, writes, invalidations, failures and aborts, judged by a model that knows only the promises.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { httpError, testCache } from './engine.fixture.js';
import { checkInvariants } from './memory/invariants.fixture.js';

const [TTL, REVALIDATE, IF_ERROR] = [100, 50, 150];
const row = { tenant: fc.constantFrom('a', 'b'), id: fc.constantFrom(1, 2) };
const step = (kind, fields) => fc.record({ kind: fc.constant(kind), ...fields });
const steps = fc.array(
  fc.oneof(
    {
      weight: 5,
      arbitrary: step('read', {
        ...row,
        from: fc.constantFrom('plain', 'plain', 'revised', 'outer'),
        principal: fc.constantFrom('u', 'v'),
        many: fc.boolean(),
        timeout: fc.constantFrom(undefined, undefined, 20),
      }),
    },
    { weight: 4, arbitrary: step('end', { which: fc.nat(), status: fc.constantFrom(200, 200, 200, 503, 404, 400) }) },
    {
      weight: 2,
      arbitrary: step('invalidate', {
        ...row,
        by: fc.constantFrom('resource', 'tag', 'tenant', 'all'),
        soft: fc.boolean(),
      }),
    },
    { weight: 2, arbitrary: step('wait', { ms: fc.constantFrom(1, 30, 60, 110) }) },
    step('write', row),
    step('abort', { which: fc.nat() }),
  ),
  { minLength: 40, maxLength: 120 },
);

async function play(script, maxEntries, seen) {
  const { cache, clock, define } = testCache({ maxEntries });
  let tick = 0;
  const generations = {};
  const generation = ({ tenant, id }) => generations[tenant + id] ?? 0;
  const invalidations = [];
  const running = [];
  const ended = new Map();
  const controllers = [];
  const faults = [];
  let unanswered = 0;

  // A value records when its load began and what it was loaded for. Its tag is known only once it has loaded.
  const loader = (from) => (args, ctx) =>
    new Promise((resolve, reject) => {
      const value = { from, args, began: ++tick, generation: generation(args) };
      running.push((status) => {
        if (status !== 200) return reject(httpError(status));
        ctx.addTags([`row:${args.id}`]);
        ended.set(value.began, clock.now());
        resolve(value);
      });
    });
  const shared = { ttl: TTL, staleWhileRevalidate: REVALIDATE, staleIfError: IF_ERROR, maxLoads: 2, loadTimeout: 200 };
  const loadMany = (list, ctx) => Promise.all(list.map((args, i) => loader('plain')(args, ctx.each[i])));
  const plain = define({ ...shared, name: 'plain', scope: 'principal', load: loader('plain'), loadMany, lease: 90 });
  const revised = define({
    ...shared,
    name: 'revised',
    load: loader('revised'),
    revisions: async (args) => generation(args),
  });
  const outer = define({ ...shared, name: 'outer', ttl: 1000, load: (args, ctx) => ctx.get(revised, args) });
  const definitions = { plain, revised, outer };

  function judge({ from, args, began, at, generationThen }, value, outcome) {
    expect([value.from, value.args]).toEqual([from === 'plain' ? 'plain' : 'revised', args]);
    if (from !== 'plain') expect(value.generation).toBeGreaterThanOrEqual(generationThen);
    const missed = invalidations.filter((i) => i.tick > value.began && i.tick < began && i.covers(args));
    expect(missed.filter((i) => !i.soft)).toEqual([]);
    const staleSince = Math.min(ended.get(value.began) + TTL, ...missed.map((i) => i.at));
    const allowed = { fresh: 0, miss: 0, 'stale-while-revalidate': REVALIDATE }[outcome] ?? IF_ERROR;
    expect(at).toBeLessThan(staleSince + allowed);
    seen.add(outcome);
  }

  const actions = {
    read({ from, tenant, id, principal, many, timeout }) {
      const args = from === 'plain' ? { tenant, principal, id } : { tenant, id };
      const read = { from, args, began: ++tick, at: clock.now(), generationThen: generation(args) };
      const options = { timeout, signal: controllers[controllers.push(new AbortController()) - 1].signal };
      const answer = many
        ? definitions[from].getMany([args], options).then(([value]) => ({ value }))
        : definitions[from].getDetailed(args, options);
      unanswered++;
      answer
        .then(
          ({ value, outcome }) => judge(read, value, outcome),
          (error) => expect(String(error.status ?? error.code)).toMatch(/^(\d+|SAFEHIT_.*)$/),
        )
        .catch((fault) => faults.push(fault))
        .finally(() => unanswered--);
    },
    end: ({ which, status }) => running.splice(which % running.length, 1)[0]?.(status),
    async invalidate({ tenant, id, by, soft }) {
      const covers = (args) =>
        (args.tenant === tenant || by === 'tag' || by === 'all') && (args.id === id || by === 'tenant' || by === 'all');
      const both = (call) => Promise.all([plain, revised].map(call));
      invalidations.push({ tick: ++tick, at: clock.now(), soft, covers });
      if (by === 'resource') await both((definition) => definition.invalidate({ tenant, id: String(id) }, { soft }));
      else if (by === 'all') await both((definition) => definition.invalidateAll(undefined, { soft }));
      else await cache.invalidate(by === 'tag' ? { tags: [`row:${id}`] } : { tenant }, { soft });
    },
    wait: ({ ms }) => clock.advance(ms),
    write(args) {
      generations[args.tenant + args.id] = generation(args) + 1;
    },
    abort: ({ which }) => controllers.at(-1 - (which % 4))?.abort(httpError(499)),
  };
  for (const action of script) {
    await actions[action.kind](action);
    await clock.settle();
    checkInvariants(cache);
  }
  await clock.advance('5s');
  expect(faults).toEqual([]);
  expect({ unanswered, ...cache.stats() }).toMatchObject({
    unanswered: 0,
    waiters: 0,
    loadsRunning: 0,
    loadsQueued: 0,
  });
}

test('no answer breaks a promise, and every read ends', async () => {
  const seen = new Set();
  const property = fc.asyncProperty(steps, fc.constantFrom(2, 100), (script, maxEntries) =>
    play(script, maxEntries, seen),
  );
  await fc.assert(property, { seed: 20, numRuns: Number(process.env.ORACLE_RUNS ?? 400) });
  expect([...seen]).toEqual(expect.arrayContaining(['fresh', 'miss', 'stale-while-revalidate', 'stale-if-error']));
});
