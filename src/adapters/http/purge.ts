import {
  cacheHandle,
  checkCount,
  checkOptionNames,
  Deadline,
  type InvalidationMode,
  invalidOption,
  parseDuration,
  retryPause,
  sleep,
} from '../../core/port.js';
import { type Cache, type Clock, type Duration, SafehitError } from '../../index.js';
import { encodeTag, isForCdn } from './rules/tags.js';

export interface Purge {
  /** As they stand in `Cache-Tag`: anything but letters, digits and `_ . : / = @ + ~ -` is percent-encoded. */
  readonly tags: readonly string[];
  readonly soft: boolean;
  /** Aborts when this attempt has run out of time. */
  readonly signal: AbortSignal;
}

export interface PurgeOptions {
  /** Default 4, with pauses that start near 200 ms and double. */
  attempts?: number;
  /** For each attempt. Default `'10s'`. */
  timeout?: Duration;
}

const FIRST_PAUSE_MS = 300;
const LONGEST_PAUSE_MS = 7500;

/**
 * Has every invalidation made in this process also call `purge`, once all processes have dropped the entries. An
 * attempt fails if it throws, times out or returns a `Response` that is not `ok`; when all have failed, `invalidate`
 * rejects with `SAFEHIT_HTTP_PURGE_FAILED`. Returns a function that removes the hook.
 *
 * @example
 * purgeOnInvalidate(cache, ({ tags, signal }) => fetch(purgeUrl, { method: 'POST', body: JSON.stringify({ tags }), signal }));
 */
export function purgeOnInvalidate(
  cache: Cache,
  purge: (purge: Purge) => unknown,
  options: PurgeOptions = {},
): () => void {
  const { clock, closing, onInvalidate } = cacheHandle(cache);
  if (typeof purge !== 'function') throw invalidOption('purgeOnInvalidate: the second argument', 'a function');
  checkOptionNames(options, ['attempts', 'timeout'], 'purgeOnInvalidate');
  const attempts = checkCount(options.attempts ?? 4, 'purgeOnInvalidate: attempts');
  const timeoutMs = parseDuration(options.timeout ?? '10s', 'purgeOnInvalidate: timeout');

  const hook = async (invalidated: readonly string[], mode: InvalidationMode): Promise<void> => {
    const tags = Object.freeze(invalidated.filter(isForCdn).map(encodeTag));
    for (let attempt = 1; tags.length > 0; attempt++) {
      try {
        return await attemptWithin(clock, timeoutMs, (signal) => purge({ tags, soft: mode === 'soft', signal }));
      } catch (cause) {
        if (attempt === attempts || closing.aborted) {
          const message = `safehit has dropped the entries, but the CDN purge failed ${attempt} times; invalidate again.`;
          throw new SafehitError('SAFEHIT_HTTP_PURGE_FAILED', message, { cause });
        }
        await sleep(clock, retryPause(clock, attempt - 1, FIRST_PAUSE_MS, LONGEST_PAUSE_MS), closing);
      }
    }
  };
  return onInvalidate(hook);
}

async function attemptWithin(clock: Clock, timeoutMs: number, call: (signal: AbortSignal) => unknown): Promise<void> {
  const controller = new AbortController();
  const overdue = (): SafehitError =>
    new SafehitError('SAFEHIT_TIMEOUT', `The purge took longer than ${timeoutMs} ms.`);
  const deadline = new Deadline(clock, timeoutMs, overdue);
  try {
    const result = (await deadline.within((async () => call(controller.signal))())) as Partial<Response> | null;
    if (result?.ok === false) throw new Error(`The purge was answered with the status ${result.status}.`);
  } finally {
    controller.abort();
  }
}
