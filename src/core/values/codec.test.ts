import { deepStrictEqual } from 'node:assert';
import { Decimal } from 'decimal.js';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { anyValue, vandalize } from './arbitrary.fixture.js';
import { Box, Counter, serve, values } from './classes.fixture.js';
import { decodeValue, encodeValue } from './codec.js';
import { Values } from './values.js';

const encode = (value, mode = 'frozen') => {
  const kept = values.keep(value, mode);
  expect(kept.detail).toBeUndefined();
  return Buffer.from(encodeValue(kept.value, values)).toString();
};
const roundTrip = (value) => serve(decodeValue(encode(value), 'frozen', values));

describe.each(['frozen', 'copy'])('in the mode %s', (mode) => {
  test.each([
    ['any value', anyValue],
    ['plain JSON', fc.jsonValue({ stringUnit: 'binary' })],
  ])('%s comes back equal through UTF-8, and no caller can change it', (_, arbitrary) => {
    const property = fc.property(arbitrary, (value) => {
      const decoded = decodeValue(encode(value, mode), mode, values);
      vandalize(serve(decoded));
      deepStrictEqual(serve(decoded), value);
    });
    fc.assert(property, { seed: 2, numRuns: 600 });
  });
});

test('the stored formats stay readable', () => {
  const shared = { a: 1 };
  const value = {
    list: [shared, shared, undefined, -0, -255n],
    at: new Date(5),
    price: new Decimal('1.5'),
    map: new Map([[1, new Set(['x'])]]),
    bytes: Buffer.from('hi'),
    sparse: Object.assign([], { 1: null }),
    bare: Object.create(null),
  };
  const text =
    'T{"list":["array",{"a":1},["ref",2],["undefined"],["number","-0"],["bigint","-ff"]],"at":["date",5],' +
    '"price":["class","Decimal","1.5"],"map":["map",1,["set","x"]],"bytes":["bytes","Buffer","aGk="],' +
    '"sparse":["sparse",2,{"1":null}],"bare":["bare",{}]}';
  expect(encode(value)).toBe(text);
  deepStrictEqual(serve(decodeValue(text, 'frozen', values)), value);
  expect(encode({ list: ['date', 5] })).toBe('J{"list":["date",5]}');
});

test('plain data is decoded frozen, to be shared', () => {
  const decoded = decodeValue('J{"a":[{"b":1}]}', 'frozen', values);
  expect(decoded).toMatchObject({ ok: true, copy: false });
  expect(Object.isFrozen(decoded.value.a[0])).toBe(true);
});

test('cycles, shared references, invalid dates and private state survive', () => {
  const counter = new Counter(3);
  const value = { children: [], counters: [counter, counter], never: new Date(Number.NaN) };
  value.children.push(new Map([['parent', value]]));
  const back = roundTrip(value);
  expect(back.children[0].get('parent')).toBe(back);
  expect(back.counters[0]).toBe(back.counters[1]);
  expect(back.counters[0].count).toBe(3);
  expect(back.never.getTime()).toBeNaN();
});

test('the text grows with the objects, not with the paths or the holes', () => {
  let value = {};
  for (let level = 0; level < 60; level++) value = new Box([value, value]);
  expect(encode(value).length).toBeLessThan(3000);
  expect(roundTrip(value)).toBeInstanceOf(Box);
  expect(roundTrip(Object.assign([], { 4000000000: 'last' })).length).toBe(4_000_000_001);
});

test('a 10 MB value comes back', () => {
  const rows = Array.from({ length: 100_000 }, (_, id) => ({ id: BigInt(id), text: 'x'.repeat(80) }));
  const back = roundTrip(rows);
  expect([back.length, back.at(-1)]).toEqual([rows.length, rows.at(-1)]);
});

test('a class that this process lacks is named', () => {
  expect(decodeValue(encode([new Decimal(1)]), 'frozen', new Values([]))).toEqual({
    ok: false,
    detail: 'value holds an instance of the class Decimal, which this process has not registered',
  });
});

test.each([
  '',
  'X1',
  'J{"secret":',
  'T[]',
  'T["secret"]',
  'T["ref",0]',
  'T["array",["ref","length"]]',
  'T["class","Box",["ref",0]]',
  'T["class","Decimal","secret"]',
  'T["date","secret"]',
  'T["map",1]',
  'T["number","1"]',
  'T["bigint",""]',
  'T["bytes","Function","AA=="]',
  'T["bytes","Int32Array","AA=="]',
  'T["bytes","Buffer","!!!!"]',
  'T["sparse",-1,{}]',
  'T["bare",["array"]]',
  `J${'['.repeat(1e5)}${']'.repeat(1e5)}`,
  `T${'["array",'.repeat(1e5)}0${']'.repeat(1e5)}`,
])('malformed text %# is refused without being quoted', (text) => {
  expect(decodeValue(text, 'frozen', values)).toEqual({ ok: false, detail: expect.not.stringContaining('secret') });
});

test('damaged text is refused, or gives a value that can be served and stored again', () => {
  const damage = fc.constantFrom('', '[', '"', '1', ',0', '["ref",0]', '"__proto__"');
  const property = fc.property(anyValue, fc.nat(), fc.nat(8), damage, (value, place, cut, insert) => {
    const text = encode(value);
    const at = place % text.length;
    const decoded = decodeValue(text.slice(0, at) + insert + text.slice(at + cut), 'frozen', values);
    if (decoded.ok) expect(decodeValue(encode(serve(decoded)), 'frozen', values).ok).toBe(true);
  });
  fc.assert(property, { seed: 3, numRuns: 1000 });
});

test('hidden members have a tag of their own, and may refer to their owner', () => {
  const row = { id: 1 };
  Object.defineProperty(row, 'self', { value: row });
  expect(encode(row)).toBe('T["hidden",{"id":1},{"self":["ref",0]}]');
  const back = roundTrip(row);
  expect([Object.keys(back), back.self === back]).toEqual([['id'], true]);
});

test('a value that only this process can rebuild says so, and is not encoded', () => {
  const own = new Values();
  expect(own.keep(new (Decimal.clone())(1), 'frozen')).not.toHaveProperty('local');
  for (const value of [[{ [Symbol()]: 1 }], new (Decimal.clone())(1)]) {
    const kept = own.keep(value, 'frozen');
    expect(kept.local).toBe(true);
    expect(() => encodeValue(kept.value, own)).toThrow(TypeError);
  }
});
