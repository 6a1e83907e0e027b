import { SafehitError } from '../../index.js';
import type { Client, Driver, Send } from './driver.js';
import type { Replication } from './replies.js';

const WAIT_MS = 250;

/**
 * Shuts out a deposed primary, which goes on taking writes for seconds after a failover. A replica follows one
 * primary at a time, so only one primary can be followed by a majority of the group.
 */
export class Majority {
  /** Never lowered: from the primary, a replica that is gone looks like one that was promoted. */
  private replicas: number;

  /** `declared` is the number of replicas, where the user has given it. */
  constructor(
    topology: Driver['topology'],
    private readonly declared: number | undefined,
  ) {
    this.replicas = topology === 'sentinel' ? 1 : 0;
  }

  /** Resolves once enough replicas have received something that the primary wrote after `before`. */
  async confirm(client: Client, key: string, before: Replication): Promise<void> {
    const shard = client.cluster?.shardOf(key);
    this.replicas = this.declared ?? Math.max(this.replicas, before.mostOnline, shard?.replicas ?? 0);
    const needed = Math.ceil(this.replicas / 2);
    if (needed === 0) return;
    if (before.online < needed) throw this.shortOf(needed, before.online);

    const { cluster } = client;
    const send: Send = (args) => (cluster && shard ? cluster.sendTo(shard.address, args) : client.send(key, args));
    // WAIT only makes the replicas report. Its count proves nothing, because a client library may have moved it
    // to another connection or server; the offsets under the same replication id do.
    const [, info] = await Promise.all([send(['WAIT', `${needed}`, `${WAIT_MS}`]), send(['INFO', 'replication'])]);
    const following = countFollowers(String(info), before);
    if (following < needed) throw this.shortOf(needed, following);
  }

  private shortOf(needed: number, following: number): Error {
    return new SafehitError(
      'SAFEHIT_NO_MAJORITY',
      `The primary may have been deposed: ${following} of its ${this.replicas} replicas follow it, and ${needed} ` +
        'must. If the group has shrunk for good, set the option replicas.',
    );
  }
}

export function countFollowers(info: string, before: Replication): number {
  if (!info.includes('role:master') || !info.includes(`master_replid:${before.replid}`)) return 0;
  return [...info.matchAll(/state=online,offset=(\d+)/g)].filter(([, offset]) => Number(offset) > before.offset).length;
}
