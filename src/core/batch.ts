// Calls that serve several keys at once: `loadMany` and `revisionsMany`.
import { clearImmediate, setImmediate } from 'node:timers';
import type { Clock, Timer } from './clock.js';
import { canonical, Unencodable } from './model/canonical.js';
import { SafehitError } from './model/errors.js';
import { type Parts, toPart, wideText } from './model/part.js';
import type { Args, Schema } from './model/schema.js';

/** Another process may hold some of the leases and be waiting for ours, so a batch does not wait for all it expects. */
const PATIENCE_MS = 25;

const SETTLED = Promise.resolve();
/** Taken now, so that fake timers cannot hold a batch up. Jest may have replaced it already, but not `node:timers`. */
const { nextTick } = process;

/** Gathers the items of one tick into groups, each for one call. */
export class Batch<Item> {
  /** The tick in which it was last added to has not ended. */
  isOpen = false;
  /** By scope, then by context: one caller's credentials must not fetch another's keys. */
  private groups = new Map<string, Map<unknown, Item[]>>();
  private releases: (() => void)[] = [];
  private expected = 0;
  private patience: Timer | undefined = undefined;

  constructor(
    private readonly clock: Clock,
    private readonly call: (items: readonly Item[]) => void,
  ) {}

  /** Holds the batch for an item that may come later. The returned function ends that, and may be called twice. */
  expect(): () => void {
    let isExpected = true;
    this.expected++;
    this.open();
    return () => {
      if (!isExpected) return;
      isExpected = false;
      this.expected--;
      this.schedule();
    };
  }

  add(scope: string, context: unknown, item: Item): void {
    const byContext = this.groups.get(scope) ?? new Map<unknown, Item[]>();
    const group = byContext.get(context) ?? [];
    this.groups.set(scope, byContext.set(context, group));
    if (group.push(item) > 1) return;
    // Through a promise, so that the call runs in the async context of its own first item, not of another tenant's.
    void new Promise<void>((release) => this.releases.push(release)).then(() => this.call(group));
    this.open();
  }

  private open(): void {
    if (this.isOpen) return;
    this.isOpen = true;
    let isOver = false;
    const close = (): void => {
      if (isOver) return;
      isOver = true;
      clearImmediate(fallback);
      this.isOpen = false;
      this.schedule();
    };
    const fallback = setImmediate(close);
    // A tick that is queued from a microtask runs only once the microtask queue is empty.
    void SETTLED.then(() => nextTick(close));
  }

  private schedule(): void {
    if (this.isOpen || this.releases.length === 0) return;
    if (this.expected === 0) this.flush();
    else this.patience ??= this.clock.after(PATIENCE_MS, () => this.flush());
  }

  private flush(): void {
    this.patience?.cancel();
    this.patience = undefined;
    this.groups = new Map();
    for (const release of this.releases.splice(0)) release();
  }
}

/** The row for each of `keys`, which share a scope, from what `callback` returned. */
export function matchRows(
  schema: Schema,
  callback: string,
  keys: readonly Parts[],
  rows: unknown,
  keyOf?: (row: NonNullable<unknown>) => unknown,
): readonly unknown[] {
  const refuse = (problem: string): SafehitError =>
    new SafehitError('SAFEHIT_INVALID_RESULT', `${schema.name}: ${callback} returned ${problem}.`);
  const cure = `return a Map by key${callback === 'loadMany' ? ', or give the definition keyOf' : ''}`;
  const names = schema.fields.slice(schema.scopeLength).map((field) => field.name);

  if (Array.isArray(rows) && keyOf === undefined) {
    if (rows.length !== keys.length) throw refuse(`${rows.length} values for ${keys.length} keys; ${cure}`);
    for (const [index, parts] of keys.entries()) {
      const differs = (name: string, at: number): boolean => {
        const field: unknown = rows[index]?.[name];
        const part = parts[schema.scopeLength + at];
        return isId(field) && part !== undefined && String(field) !== wideText(part);
      };
      const name = typeof rows[index] === 'object' ? names.find(differs) : undefined;
      if (name !== undefined) throw refuse(`a row at ${index} whose ${name} is not that of key ${index}; ${cure}`);
    }
    return rows;
  }

  if (!Array.isArray(rows) && !isMap(rows)) throw refuse('neither an array nor a Map');
  const keyed: (readonly [unknown, unknown])[] = Array.isArray(rows)
    ? rows.filter((row) => row !== null && row !== undefined).map((row) => [keyOf?.(row), row])
    : [...rows];
  const partsOf = (key: unknown): Parts => {
    const hasFields = typeof key === 'object' && key !== null && (names.length !== 1 || names[0] in key);
    if (!hasFields && names.length > 1) throw refuse(`a row whose key is not an object of ${names.join(', ')}`);
    try {
      return names.map((name) => toPart(hasFields ? (key as Args)[name] : key));
    } catch (error) {
      throw error instanceof Unencodable ? refuse(`a row whose key ${error.message}`) : error;
    }
  };
  // A driver may give the id 7 as '7', so a key with no row of its own type takes one of another.
  const exact = (parts: Parts): string => canonical(parts, Infinity);
  const loose = (parts: Parts): string => exact(parts.map((part) => (isId(part) ? String(part) : part)));
  const given = keyed.map(([key]) => partsOf(key));
  const [byExact, byLoose] = [exact, loose].map((text) => new Map(given.map((parts, at) => [text(parts), at])));
  if (byExact.size < keyed.length) throw refuse('two rows for one key');
  const wanted = keys.map((parts) => parts.slice(schema.scopeLength));
  const places = wanted.map((parts) => byExact.get(exact(parts)) ?? byLoose.get(loose(parts)));
  // The origin may fold case, say. The key would then be cached as absent although its row is there.
  if (places.includes(undefined) && new Set(places).size <= keyed.length) {
    throw refuse('a row that matches no key, and no row for another; spell keys as the origin does, with normalize');
  }
  return places.map((at) => (at === undefined ? null : keyed[at][1]));
}

function isId(field: unknown): boolean {
  return typeof field === 'string' || typeof field === 'number' || typeof field === 'bigint';
}

/** Also of another realm. */
function isMap(rows: unknown): rows is ReadonlyMap<unknown, unknown> {
  return Object.prototype.toString.call(rows) === '[object Map]';
}
