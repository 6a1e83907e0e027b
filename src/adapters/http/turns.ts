import { currentLoads, type HeldPermit, permitOf } from '../../core/port.js';
import type { LoadContext } from '../../index.js';
import { type Outbound, outbound } from './outbound.js';
import type { CacheRequest } from './rules/request.js';

/** A handler that counts against `maxLoads`. */
interface Turn {
  readonly permit: HeldPermit;
  readonly request: CacheRequest;
  /** The hosts that it has called. */
  readonly called: Set<string>;
}

const MOST_HOSTS = 64;

/**
 * Handlers that call their own server could take every turn, and then wait for requests that are queued behind them.
 * So a handler gives up its turn once it has called a host under which this cache is being asked. The request that it
 * sent takes a turn like any other, in this process or in a replica.
 */
export class Turns {
  /** By `currentLoads()` in the handler, oldest first. */
  private readonly held = new Map<unknown, Turn>();
  /** The same turns, by the hosts that they have called. */
  private readonly callers = new Map<string, Set<Turn>>();
  /** How many misses for each host are waiting or running. */
  private readonly asked = new Map<string, number>();
  private stopWatching: (() => void) | undefined;

  arrive({ host }: CacheRequest): void {
    this.asked.set(host, (this.asked.get(host) ?? 0) + 1);
    for (const turn of this.callers.get(host) ?? []) this.giveUp(turn);
  }

  leave({ host }: CacheRequest): void {
    const left = (this.asked.get(host) ?? 0) - 1;
    if (left > 0) this.asked.set(host, left);
    else this.asked.delete(host);
  }

  /** Call it as the load begins. */
  hold(ctx: LoadContext, request: CacheRequest): void {
    const turn: Turn = { permit: permitOf(ctx), request, called: new Set() };
    this.held.set(turn.permit.loads, turn);
    turn.permit.beforeEnd(() => this.forget(turn));
    this.stopWatching ??= outbound.watch((sent) => this.notice(sent));
  }

  private notice({ host, target }: Outbound): void {
    const loads = currentLoads();
    if (loads === undefined) return;
    const own = this.held.get(loads);
    // It hands its request on to another server, under the same `Host`.
    if (own?.request.host === host && own.request.target === target) return;
    // A nested load, such as that of `cachedFetch`, does not show whose it is. Any turn makes room as well as its own.
    const turn = own ?? this.held.values().next().value;
    if (turn === undefined) return;
    if (this.asked.has(host)) this.giveUp(turn);
    else if (turn.called.size < MOST_HOSTS) {
      turn.called.add(host);
      this.callers.set(host, (this.callers.get(host) ?? new Set<Turn>()).add(turn));
    }
  }

  private giveUp(turn: Turn): void {
    this.forget(turn);
    turn.permit.release();
  }

  private forget(turn: Turn): void {
    if (!this.held.delete(turn.permit.loads)) return;
    for (const host of turn.called) {
      const callers = this.callers.get(host);
      if (callers?.delete(turn) && callers.size === 0) this.callers.delete(host);
    }
    if (this.held.size > 0) return;
    this.stopWatching?.();
    this.stopWatching = undefined;
  }
}
