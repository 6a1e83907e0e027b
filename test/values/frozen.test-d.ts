import type { Decimal } from 'decimal.js';
import { expectTypeOf } from 'vitest';
import type { Frozen } from '../../src/core/values/frozen.js';

type Id = string & { readonly brand: 'id' };
type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
type Untyped = ReturnType<typeof JSON.parse>;
interface Order {
  id: Id;
  at: Date;
  total: Decimal;
  home: URL;
  digest: Buffer;
  lines: { cents: number; note?: string }[];
  pair: [number, { name: string }, ...string[]];
  byName: Map<string, number[]>;
  labels: Set<string>;
  counts: Record<string, number[]>;
  result: { id: number }[] & { count: number };
  parent?: Order | null;
  json: Json;
  untyped: Untyped;
  opaque: unknown;
}
declare const loaded: Order;
declare const order: Frozen<Order>;

expectTypeOf(order.id).toEqualTypeOf<Id>();
expectTypeOf(order.total).toEqualTypeOf<Decimal>();
expectTypeOf(order.home).toEqualTypeOf<URL>();
expectTypeOf(order.digest).toEqualTypeOf<Buffer>();
expectTypeOf(order.untyped).toBeAny();
expectTypeOf(order.opaque).toBeUnknown();
expectTypeOf(order.pair[0]).toEqualTypeOf<number>();
expectTypeOf(order.result.count).toEqualTypeOf<number>();
expectTypeOf(order.parent?.parent?.lines[0].note).toEqualTypeOf<string | undefined>();
expectTypeOf<Frozen<void>>().toEqualTypeOf<void>();

export const passedOn: Date = order.at;
export const asFrozen: Frozen<Order> = loaded;
export const twice: Frozen<Frozen<Order>> = order;
export const json: Frozen<Json> = order.json;
new Date(order.at).setHours(0);
[...order.lines].sort();

// @ts-expect-error
order.untyped = 1;
// @ts-expect-error
order.at.setHours(0);
// @ts-expect-error
order.lines.sort();
// @ts-expect-error
order.lines[0].cents = 1;
// @ts-expect-error
order.pair[1].name = '';
// @ts-expect-error
order.byName.clear();
// @ts-expect-error
order.byName.get('a')?.push(1);
// @ts-expect-error
order.labels.add('a');
// @ts-expect-error
order.counts.a.push(1);
// @ts-expect-error
order.result.sort();
// @ts-expect-error
order.result[0].id = 1;
// @ts-expect-error
order.parent?.lines.pop();
