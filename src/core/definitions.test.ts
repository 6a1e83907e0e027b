import { expect, onTestFinished, test, vi } from 'vitest';
import { acme, testCache, times } from './engine.fixture.js';

test('a name may be defined again: each definition has its own values, and they share invalidations and figures', async () => {
  const { define, cache } = testCache();
  // The same source with another closure, which nothing can tell from a module that was evaluated twice.
  const [first, second] = ['first', 'second'].map((value) => define({ load: () => value }));
  const edited = define({ key: ['slug'], load: () => 'edited' });
  const reads = [
    [first, acme],
    [second, acme],
    [edited, { tenant: 'acme', slug: 'one' }],
  ];
  for (let round = 0; round < 2; round++) {
    expect(await Promise.all(reads.map(([definition, args]) => definition.get(args)))).toEqual([
      'first',
      'second',
      'edited',
    ]);
  }
  expect(cache.stats().definitions.doc).toMatchObject({ hits: 3, misses: 3, entries: 3 });
  await second.invalidate(acme);
  expect(reads.filter(([definition, args]) => definition.getIfFresh(args))).toEqual([]);
});

test('an outer value asks the authority of the very definition that it read', async () => {
  const { define } = testCache();
  const authorities = times(2, () => ({ generation: 1 }));
  const pages = authorities.map((authority, i) => {
    const docs = define({ load: () => authority.generation, revisions: () => authority.generation });
    return define({ name: `page${i}`, load: (args) => docs.get(args) });
  });
  for (const page of pages) await page.get(acme);
  authorities[1].generation = 2;
  expect(await Promise.all(pages.map((page) => page.getDetailed(acme)))).toMatchObject([
    { outcome: 'fresh' },
    { value: 2 },
  ]);
});

test('a name that is defined over and over is reported', () => {
  const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  const { define } = testCache();
  for (let i = 0; i < 300; i++) define({ load: () => 1 });
  expect(warn.mock.calls).toEqual([
    [expect.stringMatching(/define it once/), { code: 'SAFEHIT_DUPLICATE_DEFINITION' }],
  ]);
});
