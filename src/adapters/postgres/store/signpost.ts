import { type Backend, DEFAULT_TIMEOUT_MS, type Session, sleep } from '../../../core/port.js';
import { SafehitError } from '../../../index.js';
import type { Whereabouts } from './postgres-log.js';
import { FINGERPRINT_MS } from './schema.js';

const CHECK_EVERY_MS = 1000;
/** After this long without a check, as in a process that has been idle, an operation waits for the next one. */
const OUTDATED_MS = 5000;

/**
 * Records in the values' server where the namespace's log is. It holds that server's own log under a fingerprint that
 * names the database, and a server admits one fingerprint at a time. So whichever comes second is refused: this
 * process, or one of any release that would keep the log in that server or in another database.
 *
 * A server that is away, or can hold no log, objects to nothing.
 */
export class Signpost {
  private holder: { readonly place: string; readonly backend: Backend } | undefined;
  private checkedAt = Number.NEGATIVE_INFINITY;
  private isChecking = false;
  private awaited: Promise<unknown> | undefined;
  private refusal: SafehitError | undefined;
  /** An epoch that lacks some invalidations if another log has been in use after `since`. */
  private doubt: { readonly epoch: string; readonly since: number } | undefined;
  private retired: string | undefined;
  private closed = false;

  constructor(
    private readonly open: (session: Session) => Backend,
    private readonly session: Session,
    private readonly retire: (epoch: string) => Promise<void>,
  ) {}

  /** Rejects while the values' server is known to name another log. */
  async vouch({ state: { epoch }, idleMs, place, isMoving }: Whereabouts): Promise<void> {
    // In a move, the other log is meant to be in use.
    if (isMoving || this.closed) return;
    const { clock } = this.session;
    if (idleMs >= FINGERPRINT_MS) this.doubt ??= { epoch, since: clock.now() - idleMs };
    const age = clock.now() - this.checkedAt;
    if (age >= CHECK_EVERY_MS) {
      this.checkedAt = clock.now();
      const answered = new AbortController();
      void this.check(place).then(() => answered.abort());
      if (age >= OUTDATED_MS) this.awaited = sleep(clock, DEFAULT_TIMEOUT_MS / 2, answered.signal, 'background');
    }
    await this.awaited;
    if (epoch === this.retired) throw new SafehitError('SAFEHIT_MISMATCH', 'Another log has been in use meanwhile.');
    if (this.refusal === undefined) return;
    this.doubt = { epoch, since: Number.NEGATIVE_INFINITY };
    throw this.refusal;
  }

  close(): void {
    this.closed = true;
    this.holder?.backend.close();
  }

  private async check(place: string): Promise<void> {
    const backend = this.backendFor(place);
    if (this.isChecking) backend.reconnect('log');
    this.isChecking = true;
    try {
      await backend.roster({ epoch: '', settle: false, evict: [] });
      await this.resolveDoubt(backend);
      this.refusal = undefined;
    } catch (cause) {
      if (isMismatch(cause)) this.refusal = mismatch(cause);
    } finally {
      this.isChecking = false;
    }
  }

  /** The server begins an epoch whenever its fingerprint changes, so an older one shows that this log was the only one. */
  private async resolveDoubt(backend: Backend): Promise<void> {
    const { doubt } = this;
    if (doubt === undefined) return;
    const table = await backend.lookUp([]).catch(() => undefined);
    const heldMs = table === undefined ? 0 : table.time - table.floor.time;
    if (heldMs < this.session.clock.now() - doubt.since) {
      await this.retire(doubt.epoch);
      this.retired = doubt.epoch;
    }
    this.doubt = undefined;
  }

  private backendFor(place: string): Backend {
    if (this.holder?.place !== place) {
      this.holder?.backend.close();
      const fingerprint = `${this.session.fingerprint}@postgres/${place}`;
      this.holder = { place, backend: this.open({ ...this.session, fingerprint }) };
    }
    return this.holder.backend;
  }
}

/** Of the fingerprint. Other settings of that log, such as its replicas, mean nothing to the values. */
function isMismatch(error: unknown): boolean {
  return String(error).includes('another salt or secret');
}

function mismatch(cause: unknown): SafehitError {
  const message =
    'The server of the values shows this namespace in use with another log, or with another salt or secret. ' +
    'Give every process the same store, move the log with movingStore, or choose another namespace.';
  return new SafehitError('SAFEHIT_MISMATCH', message, { cause });
}
