import { AsyncResource } from 'node:async_hooks';

const outsideRequests = new AsyncResource('safehit');

/** Promises and timers hold on to their AsyncLocalStorage stores, so long-lived ones are made outside every request. */
export function detached<T>(make: () => T): T {
  return outsideRequests.runInAsyncScope(make);
}
