import { NEVER } from '../core/model/log.js';
import type { TagId } from '../core/model/tags.js';
import type { Claim, Contender, Fill, FillLease, SharedKey, TierHost } from '../core/tier.js';
import { type ClaimReply, ENDING_MS, type FillState, headOf } from './backend.js';
import type { CircuitBreaker } from './circuit-breaker.js';
import type { EntryRequest } from './entry-fetcher.js';
import type { Stamp } from './envelope.js';
import { type FillToken, type Lineage, readToken, writeToken } from './fill-token.js';
import type { Hashes } from './hashes.js';
import { TagCheck } from './tag-check.js';

/** Waiters are woken by a message. This is for a lost one, and for a holder that died. */
const POLL_MS = 250;

const UNAVAILABLE: Claim = { kind: 'unavailable' };
const NO_ANSWER = { reply: undefined, ttlMs: 0 };

/** A fill lease that the server has granted. */
export interface Grant extends Pick<FillLease, 'idempotencyKey' | 'acceptsReplay'> {
  readonly key: SharedKey;
  readonly hash: string;
  readonly token: string;
  readonly stamp: Stamp;
  readonly ttlMs: number;
  readonly patienceMs: number;
}

/** This process's fill leases, as a contender sees them. */
export interface Arena {
  readonly host: TierHost;
  readonly breaker: CircuitBreaker;
  readonly hashes: Hashes;
  readonly closed: boolean;
  /** `undefined` while the log is out of reach. */
  stamp(seen: EntryRequest | undefined): Promise<Stamp | undefined>;
  /** Returns the function that stops listening. */
  onWake(hash: string, wake: () => void): () => void;
  ask(hash: string, head: string, token: string, ousted?: string): Promise<{ reply: ClaimReply; ttlMs: number }>;
  hold(grant: Grant): FillLease;
  withdraw(hash: string, token: string): void;
}

/** Another process's load, as last seen. */
interface Rival extends FillToken {
  readonly token: string;
  readonly progressAt: number | undefined;
  /** The same moment on the local clock or, if the server knows none, when the rival was first seen. */
  readonly quietSince: number;
  readonly seenAt: number;
}

/** One flight's way to a fill lease: it claims, waits for a load that may be healthy, and takes over one that is not. */
export class FillContender implements Contender {
  private readonly seen: EntryRequest | undefined;
  private readonly hash: string;
  private readonly head: string;
  /** When it asked for the lease and was first refused. */
  private waitingSince = Infinity;
  /** The load that the next claim takes over. */
  private ousted: Rival | undefined = undefined;
  /** It will load, whoever has the lease. */
  private released = false;

  constructor(
    private readonly arena: Arena,
    private readonly fill: Fill,
  ) {
    this.seen = fill.seen as EntryRequest | undefined;
    this.hash = this.seen?.hash ?? arena.hashes.key(fill.key.identity);
    this.head = headOf(this.seen?.text ?? null);
  }

  async claim(): Promise<Claim> {
    const { arena, hash, head, ousted } = this;
    const { clock } = arena.host;
    const before = arena.closed ? undefined : await arena.stamp(this.seen);
    if (before === undefined) return UNAVAILABLE;
    const { revisions } = this.fill.describe();
    const own = {
      idempotencyKey: clock.token(),
      stamp: before,
      revisions: revisions === undefined ? '' : arena.hashes.key(`${hash} ${revisions}`),
    };
    const inherited = ousted && (await this.inheritance(ousted, own));
    const takeovers = ousted === undefined ? 0 : ousted.takeovers + 1;
    const token = writeToken(own.idempotencyKey, takeovers, inherited ?? own);
    const askedAt = clock.now();
    this.ousted = undefined;
    const { reply, ttlMs } = await arena.ask(hash, head, token, ousted?.token).catch(() => NO_ANSWER);
    if (reply === 'changed') return { kind: 'changed' };
    if (reply === 'held') {
      this.waitingSince = Math.min(this.waitingSince, askedAt);
      return this.released ? UNAVAILABLE : { kind: 'held' };
    }
    const stamp = reply && (await arena.stamp(this.seen));
    if (stamp === undefined || arena.closed) {
      arena.withdraw(hash, token);
      return UNAVAILABLE;
    }
    if (ousted !== undefined) arena.breaker.counters.takeovers++;
    const lease = arena.hold({
      key: this.fill.key,
      hash,
      token,
      stamp,
      ttlMs,
      patienceMs: this.patienceWith(takeovers),
      idempotencyKey: (inherited ?? own).idempotencyKey,
      acceptsReplay: inherited && ((tags) => this.isUntouched(inherited.stamp, tags)),
    });
    return { kind: 'lease', lease };
  }

  async wait(signal: AbortSignal): Promise<'changed' | 'claim'> {
    const { arena, hash } = this;
    const { clock } = arena.host;
    const givesUpAt = this.waitingSince + this.fill.longestWaitMs;
    // The message may overtake the reply, so the waiter is there before the question.
    let woken = false;
    let resume = (): void => {};
    const wake = (): void => {
      woken = true;
      resume();
    };
    const stopListening = arena.onWake(hash, wake);
    signal.addEventListener('abort', wake);
    void arena.breaker.listen();
    try {
      let rival: Rival | undefined;
      let lastTime = 0;
      while (!signal.aborted && !arena.closed && clock.now() < givesUpAt) {
        woken = false;
        const state = await arena.breaker.entry(hash, ({ entries }) => entries.watch(hash)).catch(() => undefined);
        if (state === undefined) break;
        const { head, holder, ending, time } = state;
        const now = clock.now();
        if (head !== '' && head !== this.head) return 'changed';
        if (ending?.failed && time - ending.time <= Math.ceil(now - this.waitingSince)) break;
        if (holder === undefined) {
          // A lease that left no ending has run out, and its load may have reached the origin.
          this.ousted = ending !== undefined && ending.time >= lastTime ? undefined : rival;
          return 'claim';
        }
        lastTime = time;
        rival = observe(rival, holder, time, now);
        const overdueAt = rival.quietSince + this.patienceWith(rival.takeovers);
        if (now >= overdueAt) {
          this.ousted = rival;
          return 'claim';
        }
        if (woken) continue;
        const timer = clock.after(Math.max(1, Math.min(POLL_MS, overdueAt - now, givesUpAt - now)), wake, 'background');
        await new Promise<void>((resolve) => {
          resume = resolve;
        });
        timer.cancel();
      }
      this.released = true;
      return 'claim';
    } finally {
      signal.removeEventListener('abort', wake);
      stopListening();
    }
  }

  /** Without the doubling, an origin that is slower than the patience would never be heard. */
  private patienceWith(takeovers: number): number {
    return this.fill.patienceMs * 2 ** takeovers;
  }

  /** The origin may answer a known key with what it answered before, so the key is kept only while that would be right. */
  private async inheritance({ lineage, seenAt }: Rival, own: Lineage): Promise<Lineage | undefined> {
    const { key, describe } = this.fill;
    if (lineage?.revisions !== own.revisions || key.originLagMs > 0) return undefined;
    const isUntouched = await this.isUntouched(lineage.stamp, describe().tags);
    // Later the server could not tell that the load has ended, perhaps with an answer for its own caller only.
    return isUntouched && this.arena.host.clock.now() - seenAt < ENDING_MS / 2 ? lineage : undefined;
  }

  private async isUntouched(stamp: Stamp, tags: readonly TagId[]): Promise<boolean> {
    const check = await TagCheck.ask(this.arena.breaker, this.arena.host.clock, [tags]).catch(() => undefined);
    return check?.staleSince(stamp, tags) === NEVER;
  }
}

function observe(last: Rival | undefined, holder: NonNullable<FillState['holder']>, time: number, now: number): Rival {
  const { token, progressAt } = holder;
  if (last?.token === token && last.progressAt === progressAt) return { ...last, seenAt: now };
  const quietSince = now - Math.max(0, time - (progressAt ?? time));
  return { ...readToken(token), token, progressAt, quietSince, seenAt: now };
}
