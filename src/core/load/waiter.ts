import type { DefinitionCore } from '../core.js';
import { SafehitError } from '../model/errors.js';
import { Alarm } from './alarms.js';

/** One listener per signal: `addEventListener` takes time in proportion to the listeners that are already there. */
const listeners = new WeakMap<AbortSignal, { readonly waiters: Set<Waiter>; readonly onAbort: () => void }>();

const GRACE_MS = 100;

/** One caller's patience: its signal and its deadline. It exists only from the first time that the caller must wait. */
export class Waiter {
  /** Why the caller stopped waiting, once it has. */
  ended: { readonly cause: 'timeout' | 'aborted'; readonly error: unknown } | undefined = undefined;
  private reject: ((error: unknown) => void) | undefined = undefined;
  private readonly alarm = new Alarm(this);

  constructor(
    private readonly core: DefinitionCore,
    private readonly signal: AbortSignal | undefined,
    private readonly timeoutMs: number | undefined,
  ) {
    const { alarms, clock } = core.engine;
    if (timeoutMs !== undefined) alarms.set(this.alarm, clock.now() + timeoutMs);
    if (signal?.aborted) this.end('aborted', signal.reason);
    else if (signal !== undefined) this.listen(signal);
  }

  race<T>(step: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.ended === undefined) this.reject = reject;
      else reject(this.ended.error);
      step.then(resolve, reject);
    });
  }

  /** After the deadline: a little longer, for the checks of a stale answer. */
  extend(): void {
    const { alarms, clock } = this.core.engine;
    this.ended = undefined;
    if (this.signal?.aborted) this.end('aborted', this.signal.reason);
    else alarms.set(this.alarm, clock.now() + Math.min(GRACE_MS, this.timeoutMs ?? 0));
  }

  ring(): void {
    const message = `${this.core.name}: no answer within this read's timeout of ${this.timeoutMs} ms.`;
    this.end('timeout', new SafehitError('SAFEHIT_TIMEOUT', message));
  }

  dispose(): void {
    this.core.engine.alarms.clear(this.alarm);
    const { signal } = this;
    const listener = signal && listeners.get(signal);
    if (signal === undefined || !listener?.waiters.delete(this) || listener.waiters.size > 0) return;
    signal.removeEventListener('abort', listener.onAbort);
    listeners.delete(signal);
  }

  private end(cause: 'timeout' | 'aborted', error: unknown): void {
    this.ended ??= { cause, error };
    this.reject?.(this.ended.error);
  }

  private listen(signal: AbortSignal): void {
    let listener = listeners.get(signal);
    if (listener === undefined) {
      const waiters = new Set<Waiter>();
      const onAbort = (): void => {
        for (const waiter of waiters) waiter.end('aborted', signal.reason);
      };
      listener = { waiters, onAbort };
      listeners.set(signal, listener);
      signal.addEventListener('abort', onAbort);
    }
    listener.waiters.add(this);
  }
}
