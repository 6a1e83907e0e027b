import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';

/** Names the loads on whose behalf code is running. Sockets and timers may outlive them, so it is emptied at their end. */
export interface LoadScope<Loads = unknown> {
  loads: Loads | undefined;
}

/** One for the process, so that the ESM and CommonJS builds see each other's loads. The number is that of their shape. */
const SCOPES: unique symbol = Symbol.for('safehit.scopes.1');
const shared = globalThis as { [SCOPES]?: AsyncLocalStorage<LoadScope | undefined> };
shared[SCOPES] ??= new AsyncLocalStorage();
const scopes = shared[SCOPES];

export function currentLoads(): unknown {
  return scopes.getStore()?.loads;
}

export function runInScope<T>(scope: LoadScope, task: () => T): T {
  return scopes.run(scope, task);
}

/**
 * Runs `task` outside the current load, so that what it reads does not become a dependency of the value being loaded.
 * Use it only for reads that do not shape that value.
 *
 * @example
 * const session = await untracked(() => sessions.get({ tenant, principal }));
 */
export function untracked<T>(task: () => T): T {
  return currentLoads() === undefined ? task() : scopes.run(undefined, task);
}

const outsideRequests = new AsyncResource('safehit');

/** Promises and timers hold on to their AsyncLocalStorage stores, so long-lived ones are made outside every request. */
export function detached<T>(make: () => T): T {
  return outsideRequests.runInAsyncScope(make);
}
