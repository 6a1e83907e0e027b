// Every answer of two caches must equal the database's, after every write through either's pool.
// For a longer run: FUZZ_SEED=100 FUZZ_CASES=250 npx vitest run test/postgres/fuzz -t equal
import { expect, onTestFinished, test } from 'vitest';
import { trackingSql } from '../../src/adapters/postgres/index.js';
import { MUST_MATCH } from '../../src/adapters/postgres/tracking/narrowing.js';
import { type Case, caseFor } from './fuzz-cases.fixture.js';
import { newSite, onRedis, poolOn, useServers } from './site.fixture.js';
import { trackedApp } from './tracking.fixture.js';

useServers({ fsync: 'off', jit: 'off' });

const FIRST_SEED = Number(process.env.FUZZ_SEED ?? 1);
const CASES = Number(process.env.FUZZ_CASES ?? 2);
const SIZE = { queries: 50, writes: 40 };

const inAnyOrder = ({ rows }) =>
  rows
    .map((row) => JSON.stringify(row))
    .sort()
    .join('\n');

/** `sabotage` is SQL that runs once the triggers are installed. */
async function fuzzer(sabotage = '') {
  const { url, pool: admin, database } = await newSite();
  const role = `${database}_reader`;
  await admin.query(`CREATE ROLE ${role} LOGIN; ${trackingSql({ tables: 'all', namespace: database })}
    GRANT ALL ON SCHEMA safehit TO ${role}; GRANT ALL ON ALL TABLES IN SCHEMA safehit TO ${role}`);
  // Policies bind this role, but not the owner of the views.
  const readerUrl = url.replace('postgres@', `${role}@`);
  const oracle = poolOn(readerUrl);
  const start = () => trackedApp(readerUrl, { tables: undefined, cache: { ...onRedis(), namespace: database } });
  const apps = [await start(), await start()];
  for (const app of apps) await app.value(() => 'joined').fill();
  const totals = { checks: 0, hits: 0, untracked: 0 };
  let runs = 0;

  /** The case up to its first wrong answer, if it has one. */
  async function run({ schema, queries, writes }: Case): Promise<Case | undefined> {
    await admin.query(`DROP SCHEMA public CASCADE; CREATE SCHEMA public; ${schema.join(';')};
      GRANT USAGE ON SCHEMA public TO ${role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role};
      ${trackingSql({ tables: 'all', namespace: database })} ${sabotage}`);
    // After a DO, a tracked pool looks at the schema at once.
    for (const { pool } of apps) await pool.query('DO $$ BEGIN END $$');
    const name = `run${++runs}`;
    const answers = apps.map(({ define, pool }) =>
      define(async ({ id }) => inAnyOrder(await pool.query(queries[id].text, queries[id].values)), { name }),
    );
    for (let done = 0; done <= writes.length; done++) {
      // A policy may refuse a write, or hide the row whose key it takes.
      if (done > 0)
        await apps[done % 2].pool.query(writes[done - 1]).catch((error) => expect(error.code).toMatch(/42501|23505/));
      const verdicts = queries.map(async ({ text, values }, id) => {
        const [truth, ...served] = await Promise.all([
          oracle.query(text, values),
          ...answers.map((one) => one.getDetailed({ id })),
        ]);
        totals.checks += served.length;
        totals.hits += served.filter(({ outcome }) => outcome === 'fresh').length;
        totals.untracked += served.filter(({ notStored }) => notStored?.reason === 'untracked').length;
        return served.every(({ value }) => value === inAnyOrder(truth));
      });
      const wrong = (await Promise.all(verdicts)).indexOf(false);
      if (wrong >= 0) return { schema, queries: [queries[wrong]], writes: writes.slice(0, done) };
    }
    return undefined;
  }

  /** Drops ever shorter runs of writes while the failure stays. */
  async function shrink(failure: Case): Promise<Case> {
    let least = failure;
    for (let length = least.writes.length - 1; length > 0; length >>= 1) {
      for (let at = 0; at < least.writes.length - 1; ) {
        const smaller = await run({ ...least, writes: least.writes.toSpliced(at, length) });
        if (smaller === undefined) at += length;
        else least = smaller;
      }
    }
    return least;
  }

  async function search(cases: number) {
    for (let seed = FIRST_SEED; seed < FIRST_SEED + cases; seed++) {
      const failure = await run(caseFor(seed, SIZE));
      if (failure !== undefined) return { seed, ...(await shrink(failure)) };
    }
    return undefined;
  }
  return { search, totals };
}

test('cached answers equal the database’s', { timeout: CASES * 60_000 }, async () => {
  const { search, totals } = await fuzzer();
  expect(await search(CASES)).toBeUndefined();
  console.log(totals);
  expect(totals.untracked).toBe(0);
  expect(totals.hits).toBeGreaterThan(totals.checks / 3);
});

test('the fuzzer catches a rule that narrows the preserved side of an outer join', { timeout: 120_000 }, async () => {
  const sound = { ...MUST_MATCH };
  onTestFinished(() => void Object.assign(MUST_MATCH, sound));
  Object.assign(MUST_MATCH, { Left: sound.Inner, Right: sound.Inner });
  const failure = await (await fuzzer()).search(5);
  expect(failure?.queries[0].text).toMatch(/LEFT|RIGHT|FULL|v[01]/);
});

test('the fuzzer catches triggers that leave out the old row of an update', { timeout: 120_000 }, async () => {
  const { search } = await fuzzer(`DO $$ DECLARE routine oid; BEGIN
    FOR routine IN SELECT DISTINCT tgfoid FROM pg_trigger WHERE tgname ~ '^safehit' LOOP
      EXECUTE replace(pg_get_functiondef(routine), 'TABLE safehit_old', 'TABLE safehit_new');
    END LOOP; END $$`);
  expect((await search(5))?.writes.at(-1)).toContain('UPDATE');
});
