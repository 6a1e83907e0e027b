import {
  type CachedRevisions,
  canonical,
  checkCount,
  checkOptionNames,
  checkType,
  DefinitionHandle,
  invalidOption,
  type MaybePromise,
  parseDuration,
  sleep,
} from '../../core/port.js';
import type { Duration, Revisions } from '../../index.js';
import { type ErrorListener, reporterFor } from './error-listener.js';

const MAX_BATCH = 10_000;
const MAX_REVISION_LENGTH = 2 ** 16;
const PASS_OPTIONS = ['authority', 'revisionOf', 'batchSize', 'signal'];

/** A definition, as far as reconciliation needs one. */
export interface Reconcilable<Args, Value> {
  get(args: Args, ...rest: never[]): Promise<Value>;
}

export interface ReconcileOptions<Args, Value> {
  /** The current revisions of a batch, in order, with `null` for what does not exist. */
  authority: (argsList: Args[], signal: AbortSignal | undefined) => MaybePromise<readonly (Revisions | undefined)[]>;
  /** The revision that a cached value has. Without it, what the definition's `revisions` answered is compared. */
  revisionOf?: (value: NonNullable<Value>) => Revisions;
  /** Entries for each call of `authority`, up to 10,000. Default 500. */
  batchSize?: number;
  /** Ends the pass before its next batch. */
  signal?: AbortSignal;
}

export interface ReconcileReport {
  readonly checked: number;
  /** Entries that differed from the authority, and whose resources are now invalid everywhere. */
  readonly repaired: number;
  readonly batches: number;
  readonly durationMs: number;
}

export interface ReconcilerOptions<Args, Value> extends Omit<ReconcileOptions<Args, Value>, 'signal'> {
  /** The pause before each pass. */
  every: Duration;
  onReport: (report: ReconcileReport) => void;
  /** Hears of a pass that failed. By default that is a process warning. */
  onError?: ErrorListener;
}

function* inBatches<T>(items: Iterable<T>, size: number): Generator<T[]> {
  let batch: T[] = [];
  for (const item of items) {
    if (batch.push(item) < size) continue;
    yield batch;
    batch = [];
  }
  if (batch.length > 0) yield batch;
}

/** Checks the options at once, and returns the function that runs one pass. */
function passOver<Args, Value>(
  definition: Reconcilable<Args, Value>,
  options: ReconcileOptions<Args, Value>,
): () => Promise<ReconcileReport> {
  const handle = new DefinitionHandle(definition, 'reconcile');
  const { cache } = handle;
  const { authority, signal } = options;
  const revisionOf = checkType(options.revisionOf, 'function', 'reconcile: revisionOf');
  const batchSize = checkCount(options.batchSize ?? 500, 'reconcile: batchSize');
  if (batchSize > MAX_BATCH) throw invalidOption('reconcile: batchSize', `at most ${MAX_BATCH}`);
  if (typeof authority !== 'function') throw invalidOption('reconcile: authority', 'a function');
  if (revisionOf === undefined && !handle.hasRevisions) {
    throw invalidOption('reconcile: revisionOf', 'given, since the definition has no revisions');
  }
  const tagged = definition as unknown as { tagsFor(args: unknown): string[] };
  const textOf = (revisions: Revisions | undefined): string => canonical(revisions ?? null, MAX_REVISION_LENGTH);
  const cachedText = ({ value, revisions }: CachedRevisions): string => {
    if (revisionOf === undefined) return textOf(revisions);
    if (value === null || value === undefined) return textOf(null);
    const revision = revisionOf(value as NonNullable<Value>);
    // A misspelt member would otherwise equal the authority's same slip, and nothing would ever be repaired.
    if (revision === undefined) throw invalidOption('reconcile: the result of revisionOf', 'a revision, not undefined');
    return textOf(revision);
  };

  return async () => {
    const began = cache.clock.now();
    const totals = { checked: 0, repaired: 0, batches: 0 };
    for (const batch of inBatches(handle.cached(), batchSize)) {
      signal?.throwIfAborted();
      // A write between reading the entries and this answer can only cause one invalidation too many.
      const current = await authority(
        batch.map(({ args }) => ({ ...args }) as Args),
        signal,
      );
      if (!Array.isArray(current) || current.length !== batch.length) {
        throw invalidOption('reconcile: the result of authority', 'an array with one revision for each argument');
      }
      const outdated = batch.filter((entry, index) => cachedText(entry) !== textOf(current[index]));
      const tags = new Set(outdated.flatMap(({ args }) => tagged.tagsFor(args)));
      if (tags.size > 0) await cache.invalidate([...tags]);
      totals.checked += batch.length;
      totals.repaired += outdated.length;
      totals.batches++;
      await new Promise<void>((resolve) => cache.clock.defer(resolve));
    }
    return { ...totals, durationMs: cache.clock.now() - began };
  };
}

/**
 * Compares each of a definition's entries in this process's memory with the authority, a batch at a time, and
 * invalidates everywhere those that differ. It repairs what lost events left.
 *
 * @example
 * const { repaired } = await reconcile(documents, {
 *   revisionOf: (document) => document.generation,
 *   authority: (argsList) => db.generationsOf(argsList),
 * });
 */
export async function reconcile<Args, Value>(
  definition: Reconcilable<Args, Value>,
  options: NoInfer<ReconcileOptions<Args, Value>>,
): Promise<ReconcileReport> {
  checkOptionNames(options, PASS_OPTIONS, 'reconcile');
  return passOver(definition, options)();
}

/**
 * Runs `reconcile` again and again, one pass at a time, until it is closed.
 *
 * @example
 * const job = startReconciler(documents, { revisionOf, authority, every: '1m', onReport: console.log });
 * await job.close();
 */
export function startReconciler<Args, Value>(
  definition: Reconcilable<Args, Value>,
  options: NoInfer<ReconcilerOptions<Args, Value>>,
): { close(): Promise<void> } {
  const known = [...PASS_OPTIONS.filter((name) => name !== 'signal'), 'every', 'onReport', 'onError'];
  checkOptionNames(options, known, 'startReconciler');
  const everyMs = parseDuration(options.every, 'startReconciler: every');
  if (everyMs < 1) throw invalidOption('startReconciler: every', 'at least 1 ms');
  if (typeof options.onReport !== 'function') throw invalidOption('startReconciler: onReport', 'a function');
  const report = reporterFor(checkType(options.onError, 'function', 'startReconciler: onError'));
  const closing = new AbortController();
  const { signal } = closing;
  const pass = passOver(definition, { ...options, signal });
  const { clock } = new DefinitionHandle(definition, 'reconcile').cache;

  const loop = async (): Promise<void> => {
    for (await sleep(clock, everyMs, signal); !signal.aborted; await sleep(clock, everyMs, signal)) {
      try {
        await options.onReport(await pass());
      } catch (error) {
        if (!signal.aborted) report(error);
      }
    }
  };
  const finished = loop();
  return {
    close() {
      closing.abort();
      return finished;
    },
  };
}
