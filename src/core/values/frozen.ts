type Primitive = string | number | bigint | boolean | symbol | null | undefined;
type Callable = (...args: never[]) => unknown;

/** A `Date` whose setters do not compile. It can still be passed wherever a `Date` is asked for. */
export type FrozenDate = Omit<Date, `set${string}`> & {
  [Name in keyof Date as Name extends `set${string}` ? Name : never]: (
    this: 'A cached Date is read-only. Change a copy: new Date(date)',
    ...parts: number[]
  ) => number;
};

type MethodNames<V> = { [K in keyof V]-?: 0 extends 1 & V[K] ? never : V[K] extends Callable ? K : never }[keyof V];
type Members<V> = { readonly [K in keyof V]: Frozen<V[K]> };
/** What a driver has added to an array, such as the `count` of a postgres.js result. */
type Added<V> = Exclude<keyof V, keyof unknown[] | `${number}`>;

type FrozenArray<V extends readonly unknown[]> = [Added<V>] extends [never]
  ? V[number][] extends V
    ? readonly Frozen<V[number]>[]
    : Members<V>
  : readonly Frozen<V[number]>[] & Members<Pick<V, Added<V>>>;

/** Methods or private members mark an instance, which a mapped type would no longer let pass as one of its class. */
type FrozenObject<V> = [MethodNames<V>] extends [never] ? (Pick<V, keyof V> extends V ? Members<V> : V) : V;

/**
 * What a caller gets for a loaded `V` in the mode `frozen`: read-only at every depth. Bytes and instances of classes
 * keep their types, since each caller has its own or they have no method that changes them.
 *
 * @example
 * const total = (order: Frozen<Order>) => order.lines.reduce((sum, line) => sum + line.cents, 0);
 */
export type Frozen<V> = unknown extends V
  ? V
  : V extends Primitive | Callable
    ? V
    : V extends Date
      ? FrozenDate
      : V extends readonly unknown[]
        ? FrozenArray<V>
        : V extends ReadonlyMap<infer Key, infer Member>
          ? ReadonlyMap<Frozen<Key>, Frozen<Member>>
          : V extends ReadonlySet<infer Member>
            ? ReadonlySet<Frozen<Member>>
            : FrozenObject<V>;
