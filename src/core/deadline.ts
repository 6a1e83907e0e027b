import type { Clock, Timer } from './clock.js';

/** One listener per signal: `addEventListener` takes time in proportion to the listeners that are already there. */
const listeners = new WeakMap<AbortSignal, { readonly deadlines: Set<Deadline>; readonly onAbort: () => void }>();

/** How long one caller will wait: until its time is up or its signal aborts. */
export class Deadline {
  /** On the clock; `Infinity` if only the signal ends the wait. */
  readonly at: number;
  /** Why the wait ended, once it has. */
  ended: { readonly cause: 'timeout' | 'aborted'; readonly error: unknown } | undefined = undefined;
  private reject: ((error: unknown) => void) | undefined = undefined;
  private readonly timer: Timer | undefined;

  constructor(
    clock: Clock,
    timeoutMs: number,
    timeoutError: () => unknown,
    private readonly signal?: AbortSignal,
    mode?: 'background',
  ) {
    this.at = clock.now() + timeoutMs;
    const expire = (): void => this.end('timeout', timeoutError());
    this.timer = timeoutMs < Infinity ? clock.after(timeoutMs, expire, mode) : undefined;
    if (signal?.aborted) this.end('aborted', signal.reason);
    else if (signal !== undefined) this.listen(signal);
  }

  /** Settles as `step` does, unless the wait ends first. One step at a time. */
  race<T>(step: PromiseLike<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.ended === undefined) this.reject = reject;
      else reject(this.ended.error);
      step.then(resolve, reject);
    });
  }

  /** `race`, for a wait of one step. */
  within<T>(step: PromiseLike<T>): Promise<T> {
    return this.race(step).finally(() => this.dispose());
  }

  dispose(): void {
    this.timer?.cancel();
    const { signal } = this;
    const listener = signal && listeners.get(signal);
    if (signal === undefined || !listener?.deadlines.delete(this) || listener.deadlines.size > 0) return;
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
      const deadlines = new Set<Deadline>();
      const onAbort = (): void => {
        for (const deadline of deadlines) deadline.end('aborted', signal.reason);
      };
      listener = { deadlines, onAbort };
      listeners.set(signal, listener);
      signal.addEventListener('abort', onAbort);
    }
    listener.deadlines.add(this);
  }
}

/** The deadline of work that goes on when nobody waits for it. It keeps the process alive only while somebody does. */
export class Alarm {
  private timer: Timer | undefined = undefined;

  constructor(
    private readonly clock: Clock,
    readonly at: number,
    private readonly ring: () => void,
    isAwaited: boolean,
  ) {
    this.keepAlive(isAwaited);
  }

  keepAlive(isAwaited: boolean): void {
    this.timer?.cancel();
    this.timer = this.clock.after(
      Math.max(0, this.at - this.clock.now()),
      this.ring,
      isAwaited ? undefined : 'background',
    );
  }

  cancel(): void {
    this.timer?.cancel();
  }
}

/** The pause before retry number `retry`, counted from 0. It doubles up to `longestMs`, less a random share of up to half. */
export function retryPause(clock: Clock, retry: number, firstMs: number, longestMs: number): number {
  return Math.min(longestMs, firstMs * 2 ** retry) * (1 - clock.random() / 2);
}
