import { createHash } from 'node:crypto';
import type { Pool } from 'pg';
import {
  type CommonContext,
  checkCount,
  checkOptionNames,
  invalidOption,
  parseDuration,
  sleep,
} from '../../core/port.js';
import { type Duration, SafehitError, untracked } from '../../index.js';
import { run } from './connection.js';
import type { ErrorListener } from './error-listener.js';
import type { Fleet } from './fleet.js';
import { Flusher, type FlusherStats, type SinkWrite } from './flusher.js';
import { checkKey, encodeValue } from './journal-value.js';
import { type Committed, type Transaction, transact } from './transaction.js';

const DRAIN_POLL_MS = 20;

/** Each write with an idempotency key removes more expired receipts than it adds, so they need no job of their own. */
const FORGET_OLD_RECEIPTS = `
  DELETE FROM safehit.journal_receipts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM safehit.journal_receipts WHERE written_at < now() - interval '24 hours'
    ORDER BY written_at LIMIT 8 FOR UPDATE SKIP LOCKED))`;

export interface JournalOptions<Value> {
  /** Up to 128 letters, digits and `_ . : / -`. Processes that use one name in one namespace share the work. */
  name: string;
  /** Stores one write in the slow system, and resolves once a read there would see it. It may get a write again. */
  sink: (write: SinkWrite<Value>) => unknown;
  /** Calls of the sink at a time in this process, each for another key. Default 16. */
  concurrency?: number;
  /** How long a call of the sink may take. After a crash, its key waits for twice this. Default `'15s'`. */
  timeout?: Duration;
  /** How long a write waits for later ones to replace it. Default 0: only while the sink is busy. */
  delay?: Duration;
  /** Keys with an undelivered write. Beyond it, writes to further keys reject. Default 10,000. */
  maxPending?: number;
}

export interface JournalStats extends FlusherStats {
  /** Writes that this process acknowledged, the coalesced ones included. */
  readonly written: number;
  /** Writes that replaced one still in the journal. */
  readonly coalesced: number;
  /** Retries recognised by their idempotency key. */
  readonly duplicates: number;
  /** Writes refused because the journal was full. */
  readonly rejected: number;
}

type Accepted = 'added' | 'coalesced' | 'duplicate';

/** Write-behind: the latest value of each key waits in PostgreSQL until a slow sink has it. `outbox.journal` makes one. */
export class Journal<Value> {
  readonly name: string;
  /** With the namespace, since a write invalidates only there. */
  private readonly storedName: string;
  private readonly delayMs: number;
  private readonly maxPending: number;
  private readonly flusher: Flusher<Value>;
  private readonly totals = { written: 0, coalesced: 0, duplicates: 0, rejected: 0 };

  /** Use `outbox.journal`. */
  constructor(
    private readonly pool: Pool,
    private readonly fleet: Fleet,
    report: ErrorListener,
    options: JournalOptions<Value>,
  ) {
    checkOptionNames(options, ['name', 'sink', 'concurrency', 'timeout', 'delay', 'maxPending'], 'journal');
    const { name, sink } = options;
    if (typeof name !== 'string' || !/^[\w.:/-]{1,128}$/.test(name)) {
      throw invalidOption('journal: name', 'up to 128 letters, digits and _ . : / -');
    }
    if (typeof sink !== 'function') throw invalidOption('journal: sink', 'a function');
    const concurrency = checkCount(options.concurrency ?? 16, 'journal: concurrency');
    const timeoutMs = parseDuration(options.timeout ?? '15s', 'journal: timeout');
    if (timeoutMs < 100) throw invalidOption('journal: timeout', 'at least 100 ms');
    this.name = name;
    this.storedName = `${name} ${fleet.namespace}`;
    this.delayMs = parseDuration(options.delay ?? 0, 'journal: delay');
    this.maxPending = checkCount(options.maxPending ?? 10_000, 'journal: maxPending');
    const settings = { name: this.storedName, sink, concurrency, timeoutMs, delayMs: this.delayMs };
    this.flusher = new Flusher(pool, fleet.clock, report, settings);
  }

  /**
   * Resolves once the journal has committed the write, and tells like `outbox.transaction` whether the entries that
   * read this key are gone. After `SAFEHIT_COMMIT_UNKNOWN`, retry with the same `idempotencyKey`: for 24 hours the
   * retry cannot undo a later write.
   *
   * @example
   * await journal.write(userId, profile, { idempotencyKey: request.headers['idempotency-key'] });
   */
  async write(
    key: string,
    value: Value,
    options: { idempotencyKey?: string | undefined } = {},
  ): Promise<Committed<{ readonly duplicate: boolean }>> {
    checkOptionNames(options, ['idempotencyKey'], 'journal.write');
    checkKey(key, 'a key');
    const { idempotencyKey } = options;
    if (idempotencyKey !== undefined) checkKey(idempotencyKey, 'an idempotency key');
    const json = encodeValue(value);
    this.checkOpen();

    const append = (tx: Transaction): Promise<Accepted> => this.append(tx, key, json, idempotencyKey);
    const result = await transact(this.pool, this.fleet, append, { isolation: 'read committed' });
    const duplicate = result.value === 'duplicate';
    this.totals[duplicate ? 'duplicates' : 'written']++;
    if (result.value === 'coalesced') this.totals.coalesced++;
    else this.flusher.wake();
    return { ...result, value: { duplicate } };
  }

  /**
   * The key's pending write, or else what `readSink` returns. Given a loader's `ctx`, it tags the entry so that the
   * key's next write invalidates it; pass `null` outside a loader.
   *
   * @example
   * load: ({ id }: { id: string }, ctx) => journal.read(id, ctx, () => crm.get(id))
   */
  async read<Stored>(
    key: string,
    ctx: Pick<CommonContext<unknown>, 'addTags'> | null,
    readSink: () => Stored | PromiseLike<Stored>,
  ): Promise<Value | Stored> {
    checkKey(key, 'a key');
    if (ctx !== null && typeof ctx?.addTags !== 'function') {
      throw invalidOption('journal.read: the second argument', "the loader's ctx, or null outside a loader");
    }
    ctx?.addTags([this.tagOf(key)]);
    // In this order: a row leaves the journal only after the sink has it. Reading the sink first could miss both.
    const pending = 'SELECT value::text FROM safehit.journal WHERE journal = $1 AND key = $2';
    const { rows } = await untracked(() => run<{ value: string }>(this.pool, pending, [this.storedName, key]));
    return rows.length > 0 ? JSON.parse(rows[0].value) : readSink();
  }

  /** Resolves once the sink has every write acknowledged before this call, by any process, or a later one to its key. */
  async drain(options: { signal?: AbortSignal } = {}): Promise<void> {
    const { rows } = await run<{ now: string }>(this.pool, "SELECT to_json(now()) #>> '{}' AS now");
    const older = 'SELECT FROM safehit.journal WHERE journal = $1 AND pending_since <= $2 LIMIT 1';
    while ((await run(this.pool, older, [this.storedName, rows[0].now])).rowCount === 1) {
      this.checkOpen();
      await sleep(this.fleet.clock, DRAIN_POLL_MS, options.signal);
      options.signal?.throwIfAborted();
    }
  }

  stats(): JournalStats {
    return { ...this.flusher.stats(), ...this.totals };
  }

  /** Waits for the sink's calls under way. Other writes stay in the journal for the next process. */
  close(): Promise<void> {
    return this.flusher.close();
  }

  private async append(tx: Transaction, key: string, json: string, given: string | undefined): Promise<Accepted> {
    const digest = given === undefined ? null : createHash('sha256').update(`${key}\0${json}`).digest('base64');
    const { rows } = await run<{ answer: Accepted | 'full' | 'conflict' }>(
      tx.client,
      'SELECT safehit.journal_write($1, $2, $3, $4, $5, $6, $7) AS answer',
      [this.storedName, key, json, given ?? this.fleet.clock.token(), digest, this.delayMs, this.maxPending],
    );
    const [{ answer }] = rows;
    if (answer === 'full') {
      this.totals.rejected++;
      const message = `Journal "${this.name}" has ${this.maxPending} keys waiting for its sink, so this write was not taken. Retry later, or raise concurrency or maxPending.`;
      throw new SafehitError('SAFEHIT_JOURNAL_FULL', message);
    }
    if (answer === 'conflict') {
      const message = `Journal "${this.name}" has seen this idempotency key with another key or value. Use a new one for each write.`;
      throw new SafehitError('SAFEHIT_IDEMPOTENCY_CONFLICT', message);
    }
    if (given !== undefined) await run(tx.client, FORGET_OLD_RECEIPTS);
    // Also for a duplicate, since the first attempt's invalidation may still be pending.
    tx.invalidate({ tags: [this.tagOf(key)] });
    return answer;
  }

  private tagOf(key: string): string {
    return `safehit:journal:${this.name} ${key}`;
  }

  private checkOpen(): void {
    if (this.flusher.stats().state !== 'closed') return;
    throw new SafehitError('SAFEHIT_CLOSED', `Journal "${this.name}" is closed.`);
  }
}
