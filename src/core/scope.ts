import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';

/** One for the process, so that the ESM and CommonJS builds see each other's loads. The number is that of their shape. */
const SCOPES: unique symbol = Symbol.for('safehit.scopes.1');
const shared = globalThis as {
  [SCOPES]?: { readonly storage: AsyncLocalStorage<LoadScope | undefined>; open: number };
};
shared[SCOPES] ??= { storage: new AsyncLocalStorage(), open: 0 };
const scopes = shared[SCOPES];

/** Names the loads on whose behalf code is running. Sockets and timers may outlive them, so it is emptied at their end. */
export class LoadScope {
  constructor(public loads: unknown) {
    scopes.open++;
  }

  run<A, T>(task: (argument: A) => T, argument: A): T {
    return scopes.storage.run(this, task, argument);
  }

  close(): void {
    if (this.loads !== undefined) scopes.open--;
    this.loads = undefined;
  }
}

export function currentLoads(): unknown {
  return scopes.open === 0 ? undefined : scopes.storage.getStore()?.loads;
}

/**
 * Runs `task` outside the current load, so that what it reads does not become a dependency of the value being loaded.
 * Use it only for reads that do not shape that value.
 *
 * @example
 * const session = await untracked(() => sessions.get({ tenant, principal }));
 */
export function untracked<T>(task: () => T): T {
  return currentLoads() === undefined ? task() : scopes.storage.run(undefined, task);
}

const outsideRequests = new AsyncResource('safehit');

/** Promises and timers hold on to their AsyncLocalStorage stores, so long-lived ones are made outside every request. */
export function detached<T>(make: () => T): T {
  return outsideRequests.runInAsyncScope(make);
}
