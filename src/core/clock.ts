import { performance } from 'node:perf_hooks';
import { detached } from './detached.js';

/** A pending timer. */
export interface Timer {
  cancel(): void;
}

/** The engine's only source of time, timers and randomness. `safehit/testing` has a virtual one. */
export interface Clock {
  /** Monotonic milliseconds. Every decision uses this. */
  now(): number;
  /** Milliseconds since 1970, for reports and for protocols that speak in dates. */
  wallTime(): number;
  /** Runs `task` after `delayMs`. A `background` timer does not keep the process alive. */
  after(delayMs: number, task: () => void, mode?: 'background'): Timer;
  /** Runs `task` once the current turn of the event loop has finished. */
  defer(task: () => void): void;
  /** Uniform in [0, 1). Not for secrets. */
  random(): number;
  /** 128 random bits as 32 hex digits, unique across processes. */
  token(): string;
}

/** Node fires a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: performance.now.bind(performance),
  wallTime: () => Date.now(),
  after(delayMs, task, mode) {
    const start = (): NodeJS.Timeout => setTimeout(task, Math.min(Math.ceil(delayMs), LONGEST_TIMER_MS));
    const timeout = mode === 'background' ? detached(start).unref() : start();
    return { cancel: () => clearTimeout(timeout) };
  },
  defer: (task) => void setImmediate(task),
  random: () => Math.random(),
  token: () => crypto.randomUUID().replaceAll('-', ''),
};

/** Resolves after `delayMs` on `clock`, or as soon as `signal` aborts. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal, mode?: 'background'): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const wake = (): void => {
      timer.cancel();
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const timer = clock.after(delayMs, wake, mode);
    signal?.addEventListener('abort', wake);
  });
}
