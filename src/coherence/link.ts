import type { Clock, Timer } from '../clock.js';
import { SafehitError } from '../errors.js';
import type { Backend } from './backend.js';
import { createCounters } from './counters.js';

/** A timer this late means that the process was stalled, which says nothing about the server. */
const STALL_MS = 50;
/** Failures that go on for this long are an outage: it is reported, and the connections are replaced. */
const OUTAGE_MS = 1000;
/** Long enough for a slow handshake to finish. */
const RECONNECT_EVERY_MS = 3000;
const SHORTEST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 500;

interface Shard {
  answeredAt: number;
  /** While the breaker is open: when the next probe may go. */
  probeAt: number | undefined;
}

/** The way to the backend: a deadline on every operation, and a circuit breaker per shard. */
export class Link {
  readonly counters = createCounters();
  /** How the latest log operation ended. */
  state: 'connecting' | 'connected' | 'disconnected' | 'closed' = 'connecting';
  private readonly shards = new Map<string, Shard>();
  private failingSince: number | undefined;
  private reported = false;
  private reconnectedAt = Number.NEGATIVE_INFINITY;
  private listening: Promise<void> | undefined;

  constructor(
    readonly backend: Backend,
    private readonly clock: Clock,
    private readonly timeoutMs: number,
    private readonly onOutage: (cause: unknown) => void,
  ) {}

  /** An operation on the log. It is always tried, and its outcome tells whether the server is there. */
  async log<T>(operation: (backend: Backend) => Promise<T>): Promise<T> {
    try {
      const reply = await this.attempt(operation);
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
    return this.isOpen(key) ? this.refuse() : this.attempt(operation, key);
  }

  /** A log operation that a reader waits for, so it too fails at once while the shard hangs. */
  logForReader<T>(operation: (backend: Backend) => Promise<T>): Promise<T> {
    return this.isOpen(undefined) ? this.refuse() : this.log(operation);
  }

  /** Resolves once messages flow, or have failed to: nothing depends on them. */
  listen(): Promise<void> {
    this.listening ??= this.withDeadline((backend) => backend.listen()).catch(() => {});
    return this.listening;
  }

  /** For an operation whose fate says nothing about a shard. */
  withDeadline<T>(operation: (backend: Backend) => Promise<T>, onEnd?: (answered: boolean) => void): Promise<T> {
    if (this.state === 'closed') return Promise.reject(new SafehitError('SAFEHIT_CLOSED', 'The cache is closed.'));
    const { clock, counters } = this;
    // The first operations also wait for the client library to load, and for the handshake.
    const timeoutMs = this.state === 'connecting' ? 2 * this.timeoutMs : this.timeoutMs;
    counters.commands++;
    return new Promise((resolve, reject) => {
      const deadline = clock.now() + timeoutMs;
      let expired = false;
      const expire = (): void => {
        expired = true;
        counters.timeouts++;
        onEnd?.(false);
        reject(new SafehitError('SAFEHIT_TIMEOUT', `Redis did not answer within ${timeoutMs} ms.`));
      };
      let timer: Timer = clock.after(timeoutMs, () => {
        if (clock.now() < deadline + STALL_MS) expire();
        else timer = clock.after(timeoutMs, expire);
      });
      operation(this.backend).then(
        (reply) => {
          if (expired) return;
          timer.cancel();
          onEnd?.(true);
          resolve(reply);
        },
        (error: unknown) => {
          if (expired) return;
          timer.cancel();
          counters.failures++;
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
    this.backend.close();
  }

  private attempt<T>(operation: (backend: Backend) => Promise<T>, key?: string): Promise<T> {
    const shard = this.shard(key);
    const sentAt = this.clock.now();
    return this.withDeadline(operation, (answered) => {
      if (answered) {
        shard.answeredAt = this.clock.now();
        shard.probeAt = undefined;
      } else if (shard.answeredAt <= sentAt) shard.probeAt ??= 0;
    });
  }

  /** Probes in the background, so that no reader waits out a deadline to learn that the server still hangs. */
  private isOpen(key: string | undefined): boolean {
    const shard = this.shard(key);
    if (shard.probeAt === undefined) return false;
    if (this.clock.now() >= shard.probeAt) {
      shard.probeAt = Number.POSITIVE_INFINITY;
      const probe: Promise<unknown> =
        key === undefined
          ? this.log((backend) => backend.lookUp([]))
          : this.attempt((backend) => backend.get([key]), key);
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
      shard = { answeredAt: Number.NEGATIVE_INFINITY, probeAt: undefined };
      this.shards.set(name, shard);
    }
    return shard;
  }
}
