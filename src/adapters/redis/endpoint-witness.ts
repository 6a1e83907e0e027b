import { type Clock, SafehitError } from '../../index.js';
import { Connection } from './connection.js';
import { type Client, type ClientFactory, serverOf } from './driver.js';
import { isPrimary, type Replication } from './replies.js';
import type { Witness, WitnessTerms } from './witness.js';

/** How long one look at the endpoint holds. */
const CHECK_MS = 1000;
/** Another process's clock may run 10% slower than ours. */
const DRIFT_FACTOR = 1 / 0.9;

/** A new connection to the endpoint. */
interface Check {
  readonly at: number;
  /** Only the wall clock sees the machine being suspended. */
  readonly atWallTime: number;
  readonly connection: Connection;
  /** `INFO replication` of the server that it reached. */
  readonly info: Promise<unknown>;
}

/**
 * An operation counts if a new connection has just reached the same primary. A deposed one can pass that test for
 * `lagMs` after the promotion and no longer, so a primary counts nothing until some process has known it for that long.
 */
export class EndpointWitness implements Witness {
  readonly blocks = false;
  private primary: { readonly replid: string; readonly countsFrom: number } | undefined;
  private check: Check | undefined;
  private closed = false;

  constructor(
    private readonly endpoint: ClientFactory,
    private readonly clock: Clock,
    private readonly logKey: string,
    private readonly lagMs: number,
  ) {}

  terms(): WitnessTerms {
    const { primary } = this;
    const outwaited = primary !== undefined && this.clock.now() >= primary.countsFrom ? primary.replid : undefined;
    return { kind: `endpointLag=${this.lagMs}`, outwaited };
  }

  async confirm(_client: Client, { replid, outwaited }: Replication): Promise<void> {
    const now = this.clock.now();
    if (this.primary?.replid !== replid) {
      this.primary = { replid, countsFrom: now + (this.lagMs + CHECK_MS) * DRIFT_FACTOR };
    }
    if (!outwaited) {
      const seconds = Math.max(1, Math.ceil((this.primary.countsFrom - now) / 1000));
      throw new SafehitError(
        'SAFEHIT_NO_MAJORITY',
        `This primary is new, and by endpointLag others may still reach an old one. The wait ends within ${seconds} s.`,
      );
    }
    if (this.closed) throw new SafehitError('SAFEHIT_CLOSED', 'The connection to Redis was closed.');
    if (isPrimary(String(await this.recentCheck(now).info), replid)) return;
    throw new SafehitError(
      'SAFEHIT_NO_MAJORITY',
      'The primary has been deposed: its endpoint leads to another server.',
    );
  }

  close(): void {
    this.closed = true;
    this.check?.connection.close();
  }

  private recentCheck(now: number): Check {
    const { check, clock } = this;
    const wallTime = clock.wallTime();
    if (check !== undefined && Math.max(now - check.at, wallTime - check.atWallTime) < CHECK_MS) return check;
    check?.connection.close();
    const connection = new Connection(this.endpoint, clock);
    const info = connection
      .use((client) => serverOf(client, this.logKey)(['INFO', 'replication']))
      .finally(() => connection.close());
    this.check = { at: now, atWallTime: wallTime, connection, info };
    return this.check;
  }
}
