import { SafehitError } from '../../index.js';
import { type Client, isDenial, serverOf } from './driver.js';
import { isPrimary, type Replication } from './replies.js';
import { LOG_ELSEWHERE, type Witness, type WitnessTerms } from './witness.js';

const WAIT_MS = 250;

/** A replica follows one primary at a time, so only one primary can be followed by a majority of the group. */
export class ReplicaWitness implements Witness {
  /** `seen` is never lowered: from the primary, a replica that is gone looks like one that was promoted. */
  constructor(
    private readonly logKey: string,
    private readonly declared: number | undefined,
    private seen = 0,
  ) {}

  get replicas(): number {
    return this.declared ?? this.seen;
  }

  get blocks(): boolean {
    return this.replicas > 0;
  }

  terms(): WitnessTerms {
    return { kind: 'replicas', declared: this.declared, seen: this.seen };
  }

  async confirm(client: Client, replication: Replication): Promise<void> {
    this.observe(client, replication);
    // The old primary could count nothing without this server, so it has counted nothing since the promotion.
    if (this.replicas === 0 || (this.replicas === 1 && replication.promoted)) return;
    const following = await this.followers(client, replication);
    if (following >= this.needed) return;
    const cures =
      this.replicas === 1 ? `To go on without the only replica, set the option endpointLag, or ${LOG_ELSEWHERE}. ` : '';
    throw new SafehitError(
      'SAFEHIT_NO_MAJORITY',
      `The primary may have been deposed: ${following} of its ${this.replicas} replicas follow it, and ` +
        `${this.needed} must. ${cures}If the group has shrunk for good, set the option replicas.`,
    );
  }

  observe(client: Client, { mostOnline }: Replication): void {
    this.seen = Math.max(this.seen, mostOnline, client.cluster?.shardOf(this.logKey)?.replicas ?? 0);
  }

  /** How many replicas have received something that the primary wrote after `before`. It stops at a majority. */
  async followers(client: Client, before: Replication): Promise<number> {
    if (before.online < this.needed) return before.online;
    const send = serverOf(client, this.logKey);
    // WAIT only makes the replicas report. Its count proves nothing, because a client library may have moved it
    // to another connection or server; the offsets under the same replication id do.
    const replies = Promise.all([send(['WAIT', `${this.needed}`, `${WAIT_MS}`]), send(['INFO', 'replication'])]);
    const info = String((await replies.catch(explainDenial))[1]);
    if (!isPrimary(info, before.replid)) return 0;
    const offsets = [...info.matchAll(/state=online,offset=(\d+)/g)];
    return offsets.filter(([, offset]) => Number(offset) > before.offset).length;
  }

  close(): void {}

  private get needed(): number {
    return Math.ceil(this.replicas / 2);
  }
}

function explainDenial(cause: unknown): never {
  if (!isDenial(cause)) throw cause;
  throw new SafehitError(
    'SAFEHIT_NO_MAJORITY',
    `This server cannot hold the log: it has replicas but refuses WAIT, so a failover would go unseen. Allow WAIT, ` +
      `set the option endpointLag, or ${LOG_ELSEWHERE}. The server said: ${cause.message}`,
    { cause },
  );
}
