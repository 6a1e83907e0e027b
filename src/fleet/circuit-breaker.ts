import type { Clock } from '../core/clock.js';
import { SafehitError } from '../core/model/errors.js';
import type { Backend } from './backend.js';
import { createCounters } from './counters.js';
import { Deadlines } from './deadlines.js';

/** Failures that go on for this long are an outage: it is reported, and the connections are replaced. */
const OUTAGE_MS = 1000;
/** Long enough for a slow handshake to finish. */
const RECONNECT_EVERY_MS = 3000;
/** Renewals that bring unheard records, with no message in between, before the subscription counts as dead. */
const MOST_UNHEARD = 4;
const SHORTEST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 500;

interface Shard {
  /** Operations answered in time. */
  answers: number;
  /** While the breaker is open: when the next probe may go. */
  probeAt: number | undefined;
}

/** The way to the backend: a deadline on every operation, and a circuit breaker per shard. */
export class CircuitBreaker {
  readonly counters = createCounters();
  /** How the latest log operation ended. */
  state: 'connecting' | 'connected' | 'disconnected' | 'closed' = 'connecting';
  private readonly shards = new Map<string, Shard>();
  private readonly deadlines: Deadlines;
  private failingSince: number | undefined;
  private reported = false;
  private unheard = 0;
  private reconnectedAt = Number.NEGATIVE_INFINITY;
  private listening: Promise<void> | undefined;

  constructor(
    readonly backend: Backend,
    private readonly clock: Clock,
    private readonly timeoutMs: number,
    private readonly onOutage: (cause: unknown) => void,
  ) {
    this.deadlines = new Deadlines(clock);
  }

  /** An operation on the log. It is always tried, and its outcome tells whether the server is there. */
  async log<T>(operation: (backend: Backend) => Promise<T>): Promise<T> {
    try {
      const reply = await this.withDeadline(operation, this.shard(undefined));
      this.failingSince = undefined;
      this.reported = false;
      if (this.state !== 'closed') this.state = 'connected';
      return reply;
    } catch (error) {
      this.noteLogFailure(error);
      throw error;
    }
  }

  /** An operation on the entry `key`. It fails at once while that shard is known to hang. */
  entry<T>(key: string, operation: (backend: Backend) => Promise<T>): Promise<T> {
    const shard = this.shard(key);
    return this.isOpen(shard, key) ? this.refuse() : this.withDeadline(operation, shard);
  }

  /** A log operation that a reader waits for, so it too fails at once while the shard hangs. */
  logForReader<T>(operation: (backend: Backend) => Promise<T>): Promise<T> {
    return this.isOpen(this.shard(undefined), undefined) ? this.refuse() : this.log(operation);
  }

  /** Resolves once messages flow, or have failed to: nothing depends on them. */
  listen(): Promise<void> {
    this.listening ??= this.withDeadline((backend) => backend.listen()).catch(() => {});
    return this.listening;
  }

  /** A subscription can die in silence, and every invalidation would then wait for this member's next renewal. */
  noteRecord(heard: boolean): void {
    this.unheard = heard ? 0 : this.unheard + 1;
    if (this.unheard < MOST_UNHEARD) return;
    this.unheard = 0;
    this.reconnect();
  }

  /** Without `shard`, the operation's fate says nothing about any. */
  withDeadline<T>(operation: (backend: Backend) => Promise<T>, shard?: Shard): Promise<T> {
    if (this.state === 'closed') return Promise.reject(new SafehitError('SAFEHIT_CLOSED', 'The cache is closed.'));
    const { counters, deadlines } = this;
    // The first operations also wait for the client library to load, and for the handshake.
    const timeoutMs = this.state === 'connecting' ? 2 * this.timeoutMs : this.timeoutMs;
    const answers = shard?.answers;
    counters.commands++;
    return new Promise((resolve, reject) => {
      const isQueued = (): boolean => shard?.answers !== answers;
      const expire = (): void => {
        counters.timeouts++;
        // One slow operation among answered ones does not open the breaker.
        if (shard !== undefined && !isQueued()) shard.probeAt ??= Number.NEGATIVE_INFINITY;
        reject(new SafehitError('SAFEHIT_TIMEOUT', `Redis did not answer within ${timeoutMs} ms.`));
      };
      const deadline = { at: this.clock.now() + timeoutMs, graceMs: timeoutMs, isQueued, expire };
      deadlines.add(deadline);
      operation(this.backend).then(
        (reply) => {
          if (deadlines.remove(deadline) && shard !== undefined) {
            shard.answers++;
            shard.probeAt = undefined;
          }
          resolve(reply);
        },
        (error: unknown) => {
          if (deadlines.remove(deadline)) counters.failures++;
          reject(error);
        },
      );
    });
  }

  /** The pause before trying again. It grows with the outage, and differs between processes. */
  retryDelay(): number {
    const failingFor = this.clock.now() - (this.failingSince ?? this.clock.now());
    return Math.min(SHORTEST_RETRY_MS + failingFor / 8, LONGEST_RETRY_MS) * (0.75 + this.clock.random() / 4);
  }

  close(): void {
    this.state = 'closed';
    this.deadlines.close();
    this.backend.close();
  }

  /** Probes in the background, so that no reader waits out a deadline to learn that the server still hangs. */
  private isOpen(shard: Shard, key: string | undefined): boolean {
    if (shard.probeAt === undefined) return false;
    if (this.clock.now() >= shard.probeAt) {
      shard.probeAt = Number.POSITIVE_INFINITY;
      const probe: Promise<unknown> =
        key === undefined
          ? this.log((backend) => backend.lookUp([]))
          : this.withDeadline((backend) => backend.get([key]), shard);
      probe.catch(() => {
        if (shard.probeAt === undefined) return;
        shard.probeAt = this.clock.now() + this.retryDelay();
        this.reconnect();
      });
    }
    return true;
  }

  private refuse(): Promise<never> {
    this.counters.refused++;
    return Promise.reject(new SafehitError('SAFEHIT_TIMEOUT', 'Redis has stopped answering.'));
  }

  private noteLogFailure(cause: unknown): void {
    if (this.state === 'closed') return;
    this.state = 'disconnected';
    this.failingSince ??= this.clock.now();
    if (this.clock.now() - this.failingSince < OUTAGE_MS) return;
    this.reconnect();
    if (!this.reported) this.clock.defer(() => this.onOutage(cause));
    this.reported = true;
  }

  private reconnect(): void {
    if (this.state === 'closed' || this.clock.now() - this.reconnectedAt < RECONNECT_EVERY_MS) return;
    this.reconnectedAt = this.clock.now();
    this.backend.reconnect();
  }

  private shard(key: string | undefined): Shard {
    const name = this.backend.shardOf(key);
    let shard = this.shards.get(name);
    if (shard === undefined) {
      shard = { answers: 0, probeAt: undefined };
      this.shards.set(name, shard);
    }
    return shard;
  }
}
