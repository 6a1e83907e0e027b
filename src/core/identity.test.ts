import { isDeepStrictEqual } from 'node:util';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { acme, ending, testCache, withOrigin } from './engine.fixture.js';
import { canonical, fromCanonical } from './model/canonical.js';

describe('the arguments are the identity', () => {
  test('a field outside the key is an error, on a hit as on a miss', async () => {
    const { docs } = withOrigin();
    const filtered = { ...acme, ownerId: 'secret-owner' };
    await expect(docs.get(filtered)).rejects.toThrow(/ownerId is not in the key/);
    await docs.get(acme);
    for (const read of ['get', 'getDetailed', 'explain'])
      expect(await ending(docs[read](filtered))).toBe('SAFEHIT_INVALID_KEY');
    expect(await ending(docs.getMany([acme, filtered]))).toBe('SAFEHIT_INVALID_KEY');
    expect(() => docs.getIfFresh(filtered)).toThrow(/^(?!.*secret-owner)/);
  });

  test.each([
    [{ id: 1 }, /tenant is missing/],
    [{ tenant: '', id: 1 }, /tenant must be a non-empty/],
    [{ tenant: { id: 1 }, id: 1 }, /tenant must be/],
    [{ tenant: 'a' }, /id is missing/],
    [{ tenant: 'a', id: undefined }, /id is missing or undefined/],
    [{ tenant: 'a', id: null }, /id is null/],
    [{ tenant: 'a', id: Number.NaN }, /id is NaN/],
    [{ tenant: 'a', id: [Number.NaN] }, /id is or holds NaN/],
    [{ tenant: 'a', id: new Date(Number.NaN) }, /invalid Date/],
    [{ tenant: 'a', id: new Map() }, /instance of Map/],
    [{ tenant: 'a', id: { f() {} } }, /holds a function/],
    [{ tenant: 'a', id: { [Symbol('gt')]: 1 } }, /symbol key/],
    [{ tenant: 'a', id: 'x'.repeat(16_001) }, /past 16000 characters/],
    [{ tenant: 'a', id: new Array(1e9) }, /past 16000 characters/],
    [{ tenant: 'a', id: JSON.parse('['.repeat(17) + ']'.repeat(17)) }, /nested more than 16/],
    [undefined, /plain object/],
    [7, /plain object/],
    ['acme:1', /plain object with the key's fields \(tenant, id\)/],
  ])('refuses bad arguments (%#) without loading', async (args, message) => {
    const { docs, origin } = withOrigin();
    await expect(docs.get(args)).rejects.toThrow(message);
    expect(origin.calls).toBe(0);
  });

  test('refuses a cycle, and an optional field hidden behind a getter', async () => {
    const { docs } = withOrigin({ key: ['id', 'owner?'] });
    const cyclic = {};
    cyclic.self = cyclic;
    await expect(docs.get({ tenant: 'a', id: cyclic })).rejects.toThrow(/nested/);
    class Query {
      tenant = 'acme';
      id = 1;
      get owner() {
        return 'u1';
      }
    }
    await docs.get(acme);
    await expect(docs.get(new Query())).rejects.toThrow(/plain object/);
  });

  test('values that look alike are different identities', async () => {
    const { docs, origin } = withOrigin();
    const ids = [
      7,
      '7',
      7n,
      [7],
      ['7'],
      { 0: 7 },
      0,
      -0,
      '',
      false,
      'false',
      new Date(7),
      '\0["a",7]',
      '["a",7]',
      'A',
      'a',
    ];
    for (let round = 0; round < 2; round++) {
      for (const [index, id] of ids.entries()) expect(await docs.get({ tenant: 'a', id })).toBe(`v${index + 1}`);
    }
    expect(origin.calls).toBe(ids.length);
  });

  test('the order of fields is irrelevant, and an undefined member is an omitted one', async () => {
    const { docs } = withOrigin();
    await docs.get({ tenant: 'a', id: { x: 1, y: { p: 1, q: 2 } } });
    expect(await docs.get({ id: { x: 1, z: undefined, y: { p: 1, q: 2 } }, tenant: 'a' })).toBe('v1');
  });

  test("an object's members reach the loader as given, and invalidating either order drops both", async () => {
    const { docs, origin } = withOrigin();
    origin.answer = ({ id }) => Object.keys(id.sort).join();
    const orders = [
      { price: 1, name: 1 },
      { name: 1, price: 1 },
    ].map((sort) => ({ tenant: 'a', id: { sort } }));
    for (const order of orders) {
      expect(await docs.getMany(orders)).toEqual(['price,name', 'name,price']);
      await docs.invalidate(order);
      expect(orders.filter((args) => docs.getIfFresh(args))).toEqual([]);
    }
  });

  test('for an optional field, absent and null differ', async () => {
    const { docs } = withOrigin({ key: ['id', 'section?'] });
    const sections = [{}, { section: null }, { section: undefined }, { section: 'a' }];
    expect(await docs.getMany(sections.map((section) => ({ ...acme, ...section })))).toEqual(['v1', 'v2', 'v1', 'v3']);
  });

  test('tenants, principals and definitions never share', async () => {
    const { docs, define } = withOrigin({ scope: 'principal' });
    const other = define({ name: 'other', scope: 'principal', load: () => 'other' });
    expect(await docs.get({ tenant: 'a', principal: 'bc', id: 1 })).toBe('v1');
    expect(await docs.get({ tenant: 'ab', principal: 'c', id: 1 })).toBe('v2');
    expect(await docs.get({ tenant: 'a', principal: 'c', id: 1 })).toBe('v3');
    expect(await other.get({ tenant: 'a', principal: 'bc', id: 1 })).toBe('other');
  });

  test('a key may have no field', async () => {
    const { docs } = withOrigin({ scope: 'public', key: [] });
    expect([await docs.get({}), await docs.get({})]).toEqual(['v1', 'v1']);
    await docs.invalidate({});
    expect(await docs.get({})).toBe('v2');
  });

  test('normalisation is opt-in, and applies to the loader and to invalidation', async () => {
    const { docs, origin } = withOrigin({ normalize: { id: (id) => id.toLowerCase() } });
    origin.answer = ({ id }) => `${id} ${origin.calls}`;
    expect([await docs.get({ tenant: 'a', id: 'AB' }), await docs.get({ tenant: 'a', id: 'aB' })]).toEqual([
      'ab 1',
      'ab 1',
    ]);
    await docs.invalidate({ tenant: 'a', id: 'Ab' });
    expect(await docs.get({ tenant: 'a', id: 'ab' })).toBe('ab 2');
  });

  test('changing the arguments after the call changes nothing', async () => {
    const { define, clock } = testCache();
    const docs = define({ load: (args) => clock.sleep(5).then(() => `${args.tenant} ${args.id.page}`) });
    const args = { tenant: 'a', id: { page: 1 } };
    const read = docs.get(args);
    args.tenant = 'b';
    args.id.page = 2;
    await clock.advance(5);
    expect(await read).toBe('a 1');
  });
});

test('canonical text decodes to the value it was made from, so no two values share one', () => {
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 4 },
      fc.oneof(fc.constantFrom('a', 'b', 'd', 'n', 'u', null), fc.string({ unit: 'binary' }), fc.boolean()),
      fc.oneof(fc.double({ noNaN: true }), fc.bigInt(), fc.date({ noInvalidDate: true })),
      fc.array(fc.option(tie('value'), { nil: undefined }), { maxLength: 3 }),
      fc.dictionary(fc.string(), tie('value'), { maxKeys: 3, noNullPrototype: true }),
    ),
  }));
  const roundTrips = (input) => isDeepStrictEqual(fromCanonical(canonical(input, 1e6)), input);
  fc.assert(fc.property(value, roundTrips), { seed: 1, numRuns: 2000 });
});
