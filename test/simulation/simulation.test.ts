import { expect, test } from 'vitest';
import { MUTANTS } from './mutants.js';
import { World } from './world.js';

test('a seed replays exactly, and another differs', async () => {
  const histories = [];
  for (const seed of [7, 7, 8]) histories.push((await new World(seed).run()).history);
  expect(histories[0]).toEqual(histories[1]);
  expect(histories[0]).not.toEqual(histories[2]);
});

test.each([
  ['a slow check of a repeated answer does not lengthen its TTL', 8703],
  ['repeated answers that are refused do not fail the read', 17_839],
])('%s', async (_title, seed) => {
  const { violations, totals } = await new World(seed).run();
  expect([violations, totals.takeovers > 0]).toEqual([[], true]);
});

test.each(Object.keys(MUTANTS))('the simulation catches a missing %s', async (guard) => {
  const restore = MUTANTS[guard]();
  let seed = 0;
  let violations = [];
  try {
    while (violations.length === 0 && seed < 2000) violations = (await new World(++seed).run()).violations;
  } finally {
    restore();
  }
  expect(violations[0]).toMatch(
    { fence: /superseded load/, 'takeover-compare': /taken over/ }[guard] ?? /was confirmed/,
  );
  expect((await new World(seed).run()).violations).toEqual([]);
});
