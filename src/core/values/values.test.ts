import { deepStrictEqual } from 'node:assert';
import { inspect, types } from 'node:util';
import { serialize } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Decimal } from 'decimal.js';
import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { anyValue, vandalize } from './arbitrary.fixture.js';
import { serve, values } from './classes.fixture.js';

const keep = (value, mode = 'frozen') => values.keep(value, mode);
const readOnly = expect.objectContaining({ code: 'SAFEHIT_READ_ONLY_VALUE' });

describe.each(['frozen', 'copy'])('in the mode %s', (mode) => {
  test('neither a caller nor the loader can change what another caller gets', () => {
    const property = fc.property(fc.clone(anyValue, 2), ([loaded, expected]) => {
      const kept = keep(loaded, mode);
      const early = serve(kept);
      vandalize(serve(kept));
      deepStrictEqual(loaded, expected);
      vandalize(loaded);
      deepStrictEqual(early, expected);
      deepStrictEqual(serve(kept), expected);
    });
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });

  test("the loader's objects stay writable", () => {
    const loaded = { list: [{}], at: new Date(0), map: new Map(), price: new Decimal(1) };
    keep(loaded, mode);
    const objects = [loaded, ...Object.values(loaded), loaded.list[0], loaded.price.d];
    expect(objects.filter((object) => !Object.isExtensible(object))).toEqual([]);
  });

  test('a cycle is kept, and each caller has its own', () => {
    const loaded = { name: 'root', children: [] };
    loaded.children.push({ parent: loaded });
    const kept = keep(loaded, mode);
    vandalize(serve(kept).children[0].parent);
    const value = serve(kept);
    expect(value.children[0].parent).toBe(value);
    expect(value.name).toBe('root');
  });

  test.each([{}, Buffer.from('x')])('shared references stay shared, without blowing up', (bottom) => {
    let loaded = bottom;
    for (let level = 0; level < 200; level++) loaded = { left: loaded, right: loaded };
    const kept = keep(loaded, mode);
    expect(kept.bytes).toBeLessThan(20_000);
    for (let node = serve(kept); node.left; node = node.left) expect(node.left === node.right).toBe(true);
  });

  test('holes and named properties of arrays are kept', () => {
    const match = /(?<letter>b)/.exec('ab');
    const balanced = Object.assign([], { 1: 'b', total: { count: 2 } });
    deepStrictEqual(serve(keep([match, balanced], mode)), [match, balanced]);
    const vast = keep(Object.assign([], { 5: 'a', length: 2 ** 32 - 1 }), mode);
    expect([serve(vast).length, Object.keys(serve(vast))]).toEqual([2 ** 32 - 1, ['5']]);
  });

  test('__proto__ is a key like any other', () => {
    const value = serve(keep(JSON.parse('{"__proto__":{"admin":true}}'), mode));
    expect([value.admin, Object.keys(value)]).toEqual([undefined, ['__proto__']]);
  });

  test('a getter is read once, at fill time', () => {
    let reads = 0;
    const kept = keep(Object.defineProperty({}, 'n', { enumerable: true, get: () => ({ reads: ++reads }) }), mode);
    expect([serve(kept).n, serve(kept).n]).toEqual([{ reads: 1 }, { reads: 1 }]);
  });

  test('bytes expose nothing around them', () => {
    const value = serve(keep(Buffer.from('secret and public').subarray(11), mode));
    expect(Buffer.from(value.buffer).toString()).toBe('public');
  });
});

describe('in the mode frozen', () => {
  const row = () => ({ at: new Date(1e12), price: new Decimal('9.99'), map: new Map([[1, {}]]), set: new Set([1]) });

  test('a row with dates, decimals, maps and sets is shared, not copied', () => {
    const kept = keep(row());
    expect(kept.copy).toBe(false);
    expect(JSON.stringify(kept.value)).toBe(JSON.stringify(row()));
    deepStrictEqual(structuredClone({ ...kept.value, price: 0 }), { ...row(), price: 0 });
  });

  test('no method of a date, map or set changes it', () => {
    const { at, map, set } = serve(keep(row()));
    for (const member of [at, map, set]) {
      const before = serialize(member);
      for (const name of Object.getOwnPropertyNames(Object.getPrototypeOf(member))) {
        for (const argument of [1, 7]) {
          try {
            member[name](argument, argument);
          } catch {}
        }
        expect(serialize(member), name).toEqual(before);
      }
    }
    expect(() => at.setHours(0)).toThrow(readOnly);
    expect(() => map.delete(1)).toThrow(/new Map\(original\)/);
  });

  test('a date cloned through its constructor can be changed', () => {
    const { at } = serve(keep(row()));
    const clone = new at.constructor(at);
    clone.setTime(1);
    expect([clone.getTime(), at.getTime()]).toEqual([1, 1e12]);
  });

  test('only the objects that lead to bytes are copied', () => {
    const kept = keep({ file: { body: Buffer.from('x'), headers: { a: 1 } }, owner: row() });
    const [first, second] = [serve(kept), serve(kept)];
    expect(first.file.body).not.toBe(second.file.body);
    expect(first.file.headers).toBe(second.file.headers);
    expect(first.owner).toBe(second.owner);
  });

  test('a kept value can be kept again, also as a mutable copy', () => {
    const inner = serve(keep(row()));
    deepStrictEqual(serve(keep({ inner })), { inner: row() });
    expect(serve(keep(inner, 'copy')).at.setTime(1)).toBe(1);
  });

  test('a date is a real one, equal to the original, and its prototype cannot be turned against others', () => {
    const { at } = serve(keep(row()));
    deepStrictEqual(at, new Date(1e12));
    expect(at).toStrictEqual(new Date(1e12));
    expect([types.isDate(at), inspect(at)]).toEqual([true, '2001-09-09T01:46:40.000Z']);
    const prototype = Object.getPrototypeOf(at);
    expect(prototype === Date.prototype || Object.isFrozen(prototype)).toBe(true);
  });

  test('values from another realm are ordinary', () => {
    const source = '({ list: [new Date(0)], map: new Map([[1, new Set()]]), bytes: new Uint8Array(1) })';
    const expected = { list: [new Date(0)], map: new Map([[1, new Set()]]), bytes: new Uint8Array(1) };
    deepStrictEqual(serve(keep(runInNewContext(source))), expected);
  });

  test('dates are ordinary under fake timers', ({ onTestFinished }) => {
    const real = new Date(1);
    vi.useFakeTimers({ now: 2 });
    onTestFinished(() => vi.useRealTimers());
    const dates = serve(keep([real, new Date()]));
    expect(dates.map(Number)).toEqual([1, 2]);
    expect(() => dates[1].setTime(0)).toThrow(readOnly);
  });
});

test('in the mode copy, everything can be changed', () => {
  const value = serve(keep({ list: [new Date(0)], set: new Set() }, 'copy'));
  value.list[0].setTime(1);
  value.list.push(value.set.add(1));
  expect(value.list).toEqual([new Date(1), new Set([1])]);
});

test('in the mode reference, anything is kept as it is, and weighed without running its getters', () => {
  const getter = vi.fn();
  let loaded = Object.defineProperty({ url: new URL('a:b'), run() {} }, 'lazy', { enumerable: true, get: getter });
  for (let level = 0; level < 50_000; level++) loaded = { loaded };
  const kept = keep(loaded, 'reference');
  expect(serve(kept) === loaded).toBe(true);
  expect(kept.bytes).toBeGreaterThan(1e6);
  expect(getter).not.toHaveBeenCalled();
});

describe('a value that cannot be kept is reported with the path', () => {
  class Row {}
  class Rows extends Array {}
  const throwing = () => {
    throw new RangeError('secret');
  };

  test.each([
    [{ rows: [1, { row: new Row() }] }, 'value.rows[1].row is an instance of Row, which is not registered'],
    [new Rows(), 'value is an instance of Rows'],
    [{ pending: Promise.resolve() }, 'value.pending is an instance of Promise'],
    [{ memory: new SharedArrayBuffer(1) }, 'value.memory is an instance of SharedArrayBuffer'],
    [Object.create({ inherited: 1 }), 'value is an instance of an unnamed class'],
    [{ 'ada@example.com': { run() {} } }, 'value[*].run is a function'],
    [{ constructor: Object }, 'value.constructor is a function'],
    [new Map([[1, new Set([0, Symbol()])]]), 'value.values()[0].values()[1] is a symbol'],
    [new Map([[new Error(), 1]]), 'value.keys()[0] is an instance of Error'],
    [[{ [Symbol.toPrimitive]: () => 1 }], 'value[0][*] is a function'],
    [Object.assign(new Date(), { zone: 'UTC' }), 'value is a Date, Map or Set with added properties'],
    [
      { a: Object.defineProperty({}, 'b', { enumerable: true, get: throwing }) },
      'value.a could not be read: RangeError',
    ],
  ])('case %#', (value, detail) => {
    expect(keep(value)).toEqual({ ok: false, detail: expect.stringContaining(detail) });
    expect(keep(value).detail).not.toContain('secret');
  });

  test('the depth limit is 256', () => {
    const nested = (depth) => JSON.parse('['.repeat(depth) + ']'.repeat(depth));
    expect(keep(nested(256)).ok).toBe(true);
    expect(keep(nested(257)).detail).toBe(`value${'[0]'.repeat(16)}... is nested more than 256 levels deep`);
  });
});
