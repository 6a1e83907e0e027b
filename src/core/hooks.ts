// What safehit's own adapters and tools may ask of the engine beyond the public API. Not exported from the package.
import type { Load } from './load/load.js';
import type { LoadContext } from './load/load-context.js';
import type { Dependency, Entry, Freshness } from './model/entry.js';

/** Registered symbols, so that the ESM and CommonJS builds understand each other's objects. */
export const INTERNAL: unique symbol = Symbol.for('safehit.internal');

/** Passed to `define` as `{ [INTERNAL]: seams }`. */
export interface DefinitionSeams {
  /** `false` lets every read load and store for itself. A negative control for the lab. */
  shareLoads?: boolean;
  /** Checks a stored value before it is served; `false` is a miss with the reason `corrupt`. */
  verify?: (value: unknown) => boolean;
  /** The adapter never changes a value or shows it to user code, so it is kept by reference and still shared. */
  owned?: boolean;
  /** Heap that the adapter holds for an entry, such as its vector, so that `maxBytes` covers it. */
  extraBytes?: (args: Record<string, unknown>) => number;
  /** An entry came into memory, or replaced one. */
  onStore?: (args: Record<string, unknown>, entry: Readonly<Entry>) => void;
  /** An entry left memory for good. */
  onDrop?: (args: Record<string, unknown>) => void;
  /** `false` marks a value that `audit` cannot compare, such as a sampled completion. */
  comparable?: boolean;
}

/** Passed to `get` and `getDetailed` as `{ [INTERNAL]: seams }`. Such a read always runs the whole guard. */
export interface ReadSeams {
  /** This read's own freshness rules, such as an HTTP request's directives. The rest of the guard is unchanged. */
  freshness?: (entry: Readonly<Entry>, now: number) => Freshness;
  /** `false`: a miss answers `undefined` instead of loading, and no refresh starts. */
  load?: false;
  /**
   * Receives what the loader passes to `publish(ctx, partial)`, such as a live stream, before the load ends. It is
   * called at most once per load, and only if the guard would let this read have that load's result at that moment.
   */
  onPartial?: (partial: unknown) => void;
}

/** A loader's side of `onPartial`. Call it after `ctx.addTags`, so that the guard sees the tags. */
export function publish(ctx: LoadContext, partial: unknown): void {
  (ctx as Load).publish(partial);
}

/** Whether this load is a refresh, which the read that started it does not wait for. */
export function isBackground(ctx: LoadContext): boolean {
  return (ctx as Load).fill.background;
}

/** `ctx.previous` without its tags, for a loader that works them out again. */
export function peekPrevious<V>(ctx: LoadContext<unknown, V>): V | undefined {
  return (ctx as unknown as Load).previousValue(false) as V | undefined;
}

/** Makes the value depend on another definition's revisions, as a nested read would, without loading that value. */
export function dependOn(ctx: LoadContext, dependency: Dependency): void {
  (ctx as Load).note().depend(dependency);
}
