import { deepStrictEqual } from 'node:assert';
import { Decimal } from 'decimal.js';
import { expect, test } from 'vitest';
import { Box, Counter, classes, Money, serve, values } from './classes.fixture.js';
import { Values } from './values.js';

const [decimal, counter, box] = classes;

test('every method of a shared decimal works as on the original', () => {
  const call = (target, name, argument) => {
    try {
      return String(target[name](...argument));
    } catch (error) {
      return error.message;
    }
  };
  const names = Object.keys(Decimal.prototype).filter((name) => name !== 'constructor');
  for (const text of ['0.5', '-12.345', '3', '0', 'NaN']) {
    const kept = values.keep(new Decimal(text), 'frozen');
    expect(kept.copy).toBe(false);
    for (const name of names) {
      for (const argument of [[], [2]]) {
        expect(call(kept.value, name, argument), name).toBe(call(new Decimal(text), name, argument));
      }
      expect(call(new Decimal(2), name, [kept.value]), name).toBe(call(new Decimal(2), name, [new Decimal(text)]));
    }
  }
});

test('a class that asks to be frozen is shared, with the classes inside it', () => {
  const kept = values.keep([new Money(new Decimal(5), 'EUR')], 'frozen');
  expect(kept.copy).toBe(false);
  expect(() => kept.value[0].amount.d.push(1)).toThrow(TypeError);
});

test.each([undefined, true])('private state is never shared (freeze: %s)', (freeze) => {
  const own = new Values([{ ...counter, freeze }]);
  const loaded = { counter: new Counter(1) };
  const kept = own.keep(loaded, 'frozen');
  serve(kept, own).counter.increment();
  loaded.counter.increment();
  expect(serve(kept, own).counter.count).toBe(1);
});

test('state in a closure is never shared', () => {
  class Cell {
    constructor(content) {
      this.read = () => content;
      this.write = (next) => {
        content = next;
      };
    }
  }
  const own = new Values([
    { name: 'Cell', type: Cell, encode: (cell) => cell.read(), decode: (data) => new Cell(data), freeze: true },
  ]);
  const kept = own.keep(new Cell(1), 'frozen');
  serve(kept, own).write(2);
  expect(serve(kept, own).read()).toBe(1);
});

test('an instance can change the data it was decoded from, for its own caller alone', () => {
  const kept = values.keep(new Box([1]), 'frozen');
  expect(serve(kept).content.push(2)).toBe(2);
  deepStrictEqual(serve(kept), new Box([1]));
});

test('a cycle through an instance is refused, and one beside it is kept', () => {
  const through = { inner: {} };
  through.inner.box = new Box({ back: through.inner });
  expect(values.keep(through, 'frozen').detail).toBe(
    'value.inner.box.back links an instance of a registered class to a cycle',
  );
  const beside = {};
  Object.assign(beside, { self: beside, box: new Box([1]) });
  deepStrictEqual(serve(values.keep(beside, 'frozen')), beside);
});

test('a subclass is not taken for its parent', () => {
  class Crate extends Box {}
  expect(values.keep([new Crate(1)], 'frozen').detail).toContain('value[0] is an instance of Crate');
});

test.each([
  [{ encode: (instance) => instance.missing.member }, 'encode threw'],
  [{ encode: (instance) => instance }, 'cycle'],
  [{ encode: () => new Box(1) }, 'levels deep'],
  [{ decode: (data) => data.missing.member }, 'decode threw'],
  [{ decode: (content) => ({ content }) }, 'decode returned another type'],
])('a faulty registration %# keeps the value out of the cache', (fault, detail) => {
  expect(new Values([{ ...box, ...fault }]).keep(new Box(1), 'frozen').detail).toContain(detail);
});

test.each([
  [decimal, 'classes must be an array'],
  [[Decimal], 'classes[0]: the options must be an object'],
  [[{ ...decimal, name: '' }], 'classes[0].name must be'],
  [[{ ...decimal, type: () => {} }], 'classes[0].type must be a class'],
  [[{ ...decimal, type: Date }], 'classes[0].type must be another class than Date'],
  [[box, { ...decimal, decode: undefined }], 'classes[1].decode must be a function'],
  [[{ ...decimal, freeze: 1 }], 'classes[0].freeze must be a boolean'],
  [[{ ...decimal, encoder: String }], 'unknown option encoder. Did you mean encode?'],
  [[box, { ...decimal, name: 'Box' }], 'classes[1].name must be unique'],
  [[box, { ...box, name: 'Other' }], 'classes[1].type must be registered only once'],
])('bad classes %# name the option', (bad, message) => {
  expect(() => new Values(bad)).toThrow(
    expect.objectContaining({ code: 'SAFEHIT_INVALID_OPTION', message: expect.stringContaining(message) }),
  );
});
