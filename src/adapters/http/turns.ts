import { currentLoads, type HeldPermit, permitOf } from '../../core/port.js';
import type { LoadContext } from '../../index.js';
import { type Outbound, outbound } from './outbound.js';
import type { Role } from './rules/profile.js';
import type { CacheRequest } from './rules/request.js';

/** A handler, or a call of `cachedFetch`, that counts against `maxLoads`. */
interface Turn {
  readonly permit: HeldPermit;
  readonly request: CacheRequest;
  /** The hosts that it has called. */
  readonly called: Set<string>;
  giveUp(): void;
}

const MOST_HOSTS = 64;

/** The hosts under which middleware is being asked. A turn ends when it has called one, whichever comes first. */
class OwnHosts {
  /** How many misses for each host are waiting or running. */
  private readonly asked = new Map<string, number>();
  private readonly callers = new Map<string, Set<Turn>>();

  count(host: string, change: 1 | -1): void {
    const misses = (this.asked.get(host) ?? 0) + change;
    if (misses > 0) this.asked.set(host, misses);
    else this.asked.delete(host);
    if (change > 0) for (const turn of this.callers.get(host) ?? []) turn.giveUp();
  }

  noteCall(turn: Turn, host: string): void {
    if (this.asked.has(host)) turn.giveUp();
    else if (turn.called.size < MOST_HOSTS) {
      turn.called.add(host);
      this.callers.set(host, (this.callers.get(host) ?? new Set<Turn>()).add(turn));
    }
  }

  forget(turn: Turn): void {
    for (const host of turn.called) {
      const callers = this.callers.get(host);
      if (callers?.delete(turn) && callers.size === 0) this.callers.delete(host);
    }
  }
}

const OF_THE_PROCESS = new OwnHosts();

/**
 * Loads that call their own server could take every turn, and then wait for requests that are queued behind them.
 * So a handler gives up its turn once it has called a host under which its cache is being asked, and `cachedFetch` once
 * any middleware is. The request that was sent takes a turn like any other, in this process or in a replica.
 */
export class Turns {
  /** By `currentLoads()` in the load, oldest first. */
  private readonly held = new Map<unknown, Turn>();
  private readonly hosts: OwnHosts;
  private stopWatching: (() => void) | undefined;

  constructor(private readonly role: Exclude<Role, 'proxy'>) {
    this.hosts = role === 'fetch' ? OF_THE_PROCESS : new OwnHosts();
  }

  /** A miss has arrived, or has been answered. */
  count({ host }: CacheRequest, change: 1 | -1): void {
    if (this.role === 'fetch') return;
    this.hosts.count(host, change);
    OF_THE_PROCESS.count(host, change);
  }

  /** Call it as the load begins. */
  hold(ctx: LoadContext, request: CacheRequest): void {
    const permit = permitOf(ctx);
    const giveUp = (): void => {
      this.forget(turn);
      permit.release();
    };
    const turn: Turn = { permit, request, called: new Set(), giveUp };
    this.held.set(permit.loads, turn);
    permit.beforeEnd(() => this.forget(turn));
    if (this.role === 'fetch') this.hosts.noteCall(turn, request.host);
    else this.stopWatching ??= outbound.watch((sent) => this.notice(sent));
  }

  private notice({ host, target }: Outbound): void {
    const loads = currentLoads();
    if (loads === undefined) return;
    const own = this.held.get(loads);
    // It hands its request on to another server, under the same `Host`.
    if (own?.request.host === host && own.request.target === target) return;
    // A nested load, such as that of `cachedFetch`, does not show whose it is. Any turn makes room as well as its own.
    const turn = own ?? this.held.values().next().value;
    if (turn !== undefined) this.hosts.noteCall(turn, host);
  }

  private forget(turn: Turn): void {
    if (!this.held.delete(turn.permit.loads)) return;
    this.hosts.forget(turn);
    if (this.held.size > 0) return;
    this.stopWatching?.();
    this.stopWatching = undefined;
  }
}
