import type { Timer } from '../core/clock.js';
import { deadAt, type Entry } from '../core/model/entry.js';
import { GONE } from '../core/model/log.js';
import type { Claim, FillLease, SharedKey, TierHost } from '../core/tier.js';
import { type ClaimReply, headOf } from './backend.js';
import type { CircuitBreaker } from './circuit-breaker.js';
import type { EntryCodec } from './entry-codec.js';
import type { EntryFetcher, EntryRequest } from './entry-fetcher.js';
import { type Stamp, sealEnvelope } from './envelope.js';
import type { Hashes } from './hashes.js';
import type { Member } from './member.js';
import type { ServerTime } from './server-time.js';
import { TagCheck } from './tag-check.js';
import { FILL_LEASE_MS } from './timing.js';

/** In characters. A longer entry would hold up every other command on its connection. */
export const MAX_ENTRY_LENGTH = 2 ** 24;
/** Waiters are woken by a message. This is for a lost one, and for a holder that died. */
const POLL_MS = 250;
const LONGEST_TTL_MS = 2 ** 45;

const UNAVAILABLE: Claim = { kind: 'unavailable' };

/** A fill lease that this process holds. */
interface Hold {
  readonly key: SharedKey;
  readonly hash: string;
  readonly token: string;
  readonly stamp: Stamp;
  /** The load begins after this. */
  readonly claimedAt: number;
  renewal: Timer | undefined;
}

/** Fill leases: one load at a time per identity in the whole fleet, and no store without the lease's token. */
export class FillLeases {
  private readonly holds = new Set<Hold>();
  /** By key hash. */
  private readonly waiters = new Map<string, Set<() => void>>();
  private closed = false;

  constructor(
    private readonly host: TierHost,
    private readonly breaker: CircuitBreaker,
    private readonly hashes: Hashes,
    private readonly codec: EntryCodec,
    private readonly fetcher: EntryFetcher,
    private readonly member: Member | undefined,
  ) {}

  async claim(key: SharedKey, seen: EntryRequest | undefined, signal: AbortSignal): Promise<Claim> {
    const hash = seen?.hash ?? this.hashes.key(key.identity);
    const token = this.host.clock.token();
    const reply = await this.contend(hash, headOf(seen?.text ?? null), token, signal);
    if (reply === 'changed') return { kind: 'changed' };
    if (reply === 'held') return UNAVAILABLE;
    const stamp = reply === 'granted' && !signal.aborted ? await this.stamp(seen) : undefined;
    if (stamp === undefined || this.closed) {
      // A claim that met its deadline may yet be granted.
      this.host.background(this.release(hash, token, false));
      return UNAVAILABLE;
    }
    return {
      kind: 'lease',
      lease: this.hold({ key, hash, token, stamp, claimedAt: this.host.clock.now(), renewal: undefined }),
    };
  }

  /** Another process has ended its lease on the key with this hash. */
  wake(hash: string): void {
    for (const wake of this.waiters.get(hash) ?? []) wake();
  }

  async close(): Promise<void> {
    this.closed = true;
    for (const hash of this.waiters.keys()) this.wake(hash);
    await Promise.all([...this.holds].map((hold) => this.end(hold, false)));
  }

  /**
   * Where the log stands before the load begins. What the load takes from the cache (nested reads, the previous
   * value) has been checked at least that far, which would not be so with a later number.
   */
  private async stamp(seen: EntryRequest | undefined): Promise<Stamp | undefined> {
    const { member } = this;
    if (member !== undefined) {
      await member.catchUp();
      return member.holdsLease() ? { epoch: member.epoch, number: member.applied } : undefined;
    }
    if (seen?.stamp !== undefined) return seen.stamp;
    const check = await TagCheck.ask(this.breaker, this.host.clock, []).catch(() => undefined);
    return check && { epoch: check.state.epoch, number: check.state.head };
  }

  /** Answers `held` when it gives up. */
  private async contend(
    hash: string,
    seen: string,
    token: string,
    signal: AbortSignal,
  ): Promise<ClaimReply | 'failed'> {
    // The message may overtake the reply, so the waiter is there before the question.
    let woken = false;
    let resume = (): void => {};
    const wake = (): void => {
      woken = true;
      resume();
    };
    const waiters = this.waiters.get(hash) ?? new Set();
    this.waiters.set(hash, waiters.add(wake));
    try {
      for (;;) {
        await this.member?.catchUp();
        if (signal.aborted || this.closed || this.member?.holdsLease() === false) return 'held';
        woken = false;
        const reply = await this.breaker.entry(hash, (backend) =>
          backend.entries.claim(hash, seen, token, FILL_LEASE_MS),
        );
        if (reply !== 'held') return reply;
        void this.breaker.listen();
        if (woken || signal.aborted) continue;
        signal.addEventListener('abort', wake);
        const timer = this.host.clock.after(POLL_MS, wake);
        await new Promise<void>((resolve) => {
          resume = resolve;
        });
        timer.cancel();
        signal.removeEventListener('abort', wake);
      }
    } catch {
      return 'failed';
    } finally {
      waiters.delete(wake);
      if (waiters.size === 0) this.waiters.delete(hash);
    }
  }

  private hold(hold: Hold): FillLease {
    const { hash, token } = hold;
    const renewLater = (): void => {
      hold.renewal = this.host.clock.after(FILL_LEASE_MS / 3, renew, 'background');
    };
    const renew = (): void => {
      this.breaker.entry(hash, (backend) => backend.entries.renew(hash, token, FILL_LEASE_MS)).catch(() => {});
      renewLater();
    };
    renewLater();
    this.holds.add(hold);
    return {
      store: async (entry) => {
        const outcome = await this.store(hold, entry).catch(() => 'unavailable' as const);
        if (outcome === 'stored' || outcome === 'fenced') this.forget(hold);
        else this.host.background(this.end(hold, false));
        return outcome;
      },
      prime: (key, entry) => this.prime(hold, key, entry).catch(() => {}),
      release: (drop) => this.end(hold, drop),
    };
  }

  private async prime({ stamp, claimedAt }: Hold, key: SharedKey, entry: Entry): Promise<void> {
    const read = await this.fetcher.read(key);
    const isNeedless = read.found ? this.host.clock.now() < read.entry.freshUntil : read.reason === 'unavailable';
    if (isNeedless || this.closed) return;
    const { hash, text } = read.seen as EntryRequest;
    const token = this.host.clock.token();
    const reply = await this.breaker.entry(hash, (backend) =>
      backend.entries.claim(hash, headOf(text), token, FILL_LEASE_MS),
    );
    if (reply === 'granted') await this.hold({ key, hash, token, stamp, claimedAt, renewal: undefined }).store(entry);
  }

  private async store(hold: Hold, entry: Entry): Promise<'stored' | 'fenced' | 'invalidated' | 'unavailable'> {
    const { key, hash, token, stamp } = hold;
    const { counters } = this.breaker;
    const time = this.member === undefined ? await this.checkAtServer(hold, entry) : this.timeIn(stamp, this.member);
    if (time === undefined) return 'invalidated';
    const text = sealEnvelope(this.codec.toEnvelope(entry, key, stamp, time), hash, this.hashes);
    if (text.length > MAX_ENTRY_LENGTH) {
      counters.oversized++;
      return 'unavailable';
    }
    const ttlMs = Math.min(Math.max(Math.ceil(deadAt(entry) - this.host.clock.now()), 1), LONGEST_TTL_MS);
    if (await this.breaker.entry(hash, (backend) => backend.entries.store(hash, token, text, ttlMs))) return 'stored';
    counters.fenced++;
    return 'fenced';
  }

  private timeIn(stamp: Stamp, member: Member): ServerTime | undefined {
    return member.epoch === stamp.epoch ? member.time : undefined;
  }

  /** With memory the engine has judged the load by the local log. Without, only the server knows. */
  private async checkAtServer({ key, stamp, claimedAt }: Hold, entry: Entry): Promise<ServerTime | undefined> {
    const tags = [entry.resource, ...key.impliedTags, ...entry.tags];
    const check = await TagCheck.ask(this.breaker, this.host.clock, [tags]);
    if (check.staleSince(stamp, tags) === GONE) return undefined;
    const lagging = key.originLagMs > 0 && check.touchedSince(check.time.toServer(claimedAt - key.originLagMs), tags);
    return lagging ? undefined : check.time;
  }

  private forget(hold: Hold): boolean {
    hold.renewal?.cancel();
    return this.holds.delete(hold);
  }

  private async end(hold: Hold, drop: boolean): Promise<void> {
    if (this.forget(hold)) await this.release(hold.hash, hold.token, drop);
  }

  private release(hash: string, token: string, drop: boolean): Promise<void> {
    return this.breaker.entry(hash, (backend) => backend.entries.release(hash, token, drop)).catch(() => {});
  }
}
