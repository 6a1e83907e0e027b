import { Decimal } from 'decimal.js';
import { Values } from './values.js';

/** Its state is private, so freezing would not protect it. */
export class Counter {
  #count;
  constructor(count) {
    this.#count = count;
  }
  get count() {
    return this.#count;
  }
  increment() {
    this.#count++;
  }
}

/** Holds on to its data, and changes it. */
export class Box {
  constructor(public content) {}
}

export class Money {
  constructor(
    readonly amount,
    readonly currency,
  ) {}
}

export const classes = [
  { name: 'Decimal', type: Decimal, encode: (decimal) => decimal.toJSON(), decode: (text) => new Decimal(text) },
  { name: 'Counter', type: Counter, encode: ({ count }) => count, decode: (count) => new Counter(count) },
  { name: 'Box', type: Box, encode: ({ content }) => content, decode: (content) => new Box(content) },
  {
    name: 'Money',
    type: Money,
    encode: ({ amount, currency }) => [amount, currency],
    decode: ([amount, currency]) => new Money(amount, currency),
    freeze: true,
  },
];

export const values = new Values(classes);

/** What the engine gives one caller. */
export function serve(kept, from = values) {
  if (!kept.ok) throw new Error(kept.detail);
  return kept.copy ? from.handOut(kept.value) : kept.value;
}
