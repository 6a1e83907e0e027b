import type { Pool } from 'pg';
import { Deadline, retryPause } from '../../core/port.js';
import { type Clock, SafehitError } from '../../index.js';
import { run } from './connection.js';
import type { ErrorListener } from './error-listener.js';
import { type Backlog, type NextLook, Poller, type PollerStats } from './poller.js';
import { COMMIT_DURABLY } from './schema.js';

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 30_000;
/** A claim lasts this many timeouts, which leaves an aborted call time to die before its key is tried again. */
const TIMEOUTS_PER_CLAIM = 2;
const SERIALIZATION_FAILURE = '40001';
const SETTLE_ATTEMPTS = 100;

/** One key's latest write, as the sink gets it. */
export interface SinkWrite<Value> {
  readonly key: string;
  readonly value: Value;
  /** Grows with every write to the key. A sink that ignores lower numbers is safe even from a call that arrives late. */
  readonly sequence: number;
  /** The same each time this write is handed over. It is the writer's own, if one was given. */
  readonly idempotencyKey: string;
  /** Aborts at the journal's `timeout`. */
  readonly signal: AbortSignal;
}

export interface FlusherSettings<Value> {
  /** As stored: the journal's name, a space and the namespace. */
  readonly name: string;
  readonly sink: (write: SinkWrite<Value>) => unknown;
  readonly concurrency: number;
  readonly timeoutMs: number;
  readonly delayMs: number;
}

export interface FlusherStats extends PollerStats {
  /** Writes that the sink took from this process. */
  readonly delivered: number;
  /** Calls of the sink that threw or timed out. The write stays in the journal and is tried again. */
  readonly sinkFailures: number;
  readonly inFlight: number;
}

interface ClaimedRow {
  key: string;
  value: string;
  sequence: string;
  idempotency_key: string;
  attempts: string;
  claim: string;
  claimed_at: string;
}

/** If a crash undid a claim, a later write could reach the sink first, and be overwritten by the call under way. */
const CLAIM = `
  UPDATE safehit.journal SET claim = $2, due_at = now() + $3 * interval '1 ms', attempts = attempts + 1
  WHERE journal = $1 AND key = ANY (ARRAY(
    SELECT key FROM safehit.journal WHERE journal = $1 AND due_at <= now()
    ORDER BY due_at LIMIT $4 FOR UPDATE SKIP LOCKED))
  RETURNING key, value::text, sequence::text, idempotency_key, attempts::text, claim,
            to_json(now()) #>> '{}' AS claimed_at, ${COMMIT_DURABLY}`;

const STILL_MINE = 'journal = $1 AND key = $2 AND claim = $3';

/**
 * Hands a journal's rows to its sink. A sink is slow, so a row is claimed by a lease rather than by a lock: writers can
 * replace its value meanwhile, and the claim outlives a restart of PostgreSQL, as the call to the sink does.
 */
export class Flusher<Value> {
  private readonly poller: Poller;
  private readonly calls = new Set<Promise<void>>();
  private readonly totals = { delivered: 0, sinkFailures: 0 };

  constructor(
    private readonly pool: Pool,
    private readonly clock: Clock,
    private readonly report: ErrorListener,
    private readonly settings: FlusherSettings<Value>,
  ) {
    this.poller = new Poller(
      { step: () => this.claim(), survey: () => this.survey() },
      clock,
      report,
      () => pool.ending,
    );
  }

  wake(): void {
    this.poller.wake();
  }

  stats(): FlusherStats {
    return { ...this.poller.stats(), ...this.totals, inFlight: this.calls.size };
  }

  async close(): Promise<void> {
    await this.poller.close();
    await Promise.all(this.calls);
  }

  /** A write in this process and the end of a call both wake the poller, so the polls can be slow. */
  private async claim(): Promise<NextLook> {
    const { name, concurrency, timeoutMs } = this.settings;
    const room = concurrency - this.calls.size;
    if (room === 0) return 'later';
    // Counted from before the claim is asked for, so that it ends before the claim does.
    const deadline = this.clock.now() + timeoutMs;
    const values = [name, this.clock.token(), TIMEOUTS_PER_CLAIM * timeoutMs, room];
    const { rows } = await run<ClaimedRow>(this.pool, CLAIM, values);
    for (const row of rows) {
      const call = this.deliver(row, deadline)
        .catch(this.report) // The claim lapses, and the write is handed over again.
        .then(() => {
          this.calls.delete(call);
          this.wake();
        });
      this.calls.add(call);
    }
    return 'later';
  }

  private async deliver(row: ClaimedRow, deadline: number): Promise<void> {
    // After a long pause, another process may have the key by now.
    if (this.clock.now() >= deadline) return;
    const mine = [this.settings.name, row.key, row.claim];
    const timeout = new AbortController();
    try {
      await this.callSink(row, deadline, timeout);
    } catch (cause) {
      this.totals.sinkFailures++;
      const message = `The sink of journal "${this.settings.name}" failed on attempt ${row.attempts} at a write, which stays in the journal.`;
      // A key that keeps failing is reported ever more rarely.
      if (Number.isInteger(Math.log2(Number(row.attempts)))) {
        this.report(new SafehitError('SAFEHIT_SINK_FAILED', message, { cause }));
      }
      // A call that timed out may yet take effect, so its key stays claimed.
      if (timeout.signal.aborted) return;
      const retryMs = retryPause(this.clock, Number(row.attempts) - 1, FIRST_RETRY_MS, LONGEST_RETRY_MS);
      const retry = `UPDATE safehit.journal SET claim = NULL, due_at = now() + $4 * interval '1 ms' WHERE ${STILL_MINE}`;
      await this.settle(retry, [...mine, retryMs]);
      return;
    }

    this.totals.delivered++;
    const done = `DELETE FROM safehit.journal WHERE ${STILL_MINE} AND sequence = $4`;
    if (await this.settle(done, [...mine, row.sequence])) return;
    // The key was written again during the call.
    const next = `UPDATE safehit.journal
      SET claim = NULL, attempts = 0, pending_since = $4, due_at = $4::timestamptz + $5 * interval '1 ms'
      WHERE ${STILL_MINE}`;
    await this.settle(next, [...mine, row.claimed_at, this.settings.delayMs]);
  }

  /**
   * Ends a claim, and says whether its row matched. Where the database's default isolation is above READ COMMITTED, a
   * concurrent write to the key fails the statement, which would hold the key up until the claim lapsed.
   */
  private async settle(text: string, values: unknown[]): Promise<boolean> {
    for (let attempt = 1; ; attempt++) {
      try {
        return (await run(this.pool, text, values)).rowCount === 1;
      } catch (error) {
        if ((error as { code?: unknown }).code !== SERIALIZATION_FAILURE || attempt === SETTLE_ATTEMPTS) throw error;
      }
    }
  }

  private async callSink(row: ClaimedRow, until: number, timeout: AbortController): Promise<void> {
    const { key, idempotency_key: idempotencyKey } = row;
    const value: Value = JSON.parse(row.value);
    const write = { key, value, sequence: Number(row.sequence), idempotencyKey, signal: timeout.signal };
    const giveUp = (): unknown => {
      timeout.abort(new SafehitError('SAFEHIT_TIMEOUT', `The sink took longer than ${this.settings.timeoutMs} ms.`));
      return timeout.signal.reason;
    };
    await new Deadline(this.clock, until - this.clock.now(), giveUp).within((async () => this.settings.sink(write))());
  }

  private async survey(): Promise<Backlog> {
    const { rows } = await run<{ count: string; age: string | null }>(
      this.pool,
      `SELECT count(*)::text, (1000 * extract(epoch FROM clock_timestamp() - min(pending_since)))::text AS age
       FROM safehit.journal WHERE journal = $1`,
      [this.settings.name],
    );
    return { rows: Number(rows[0].count), oldestAgeMs: Number(rows[0].age) };
  }
}
