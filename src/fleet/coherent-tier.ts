import type { InvalidationMode, TagId } from '../core/model/tags.js';
import type {
  Claim,
  Receipt,
  SharedKey,
  SharedRead,
  SharedTier,
  Sighting,
  TierHost,
  TierStatus,
} from '../core/tier.js';
import type { Backend, Message, Session } from './backend.js';
import { Confirmations } from './confirmations.js';
import { Entries } from './entries.js';
import { EpochWatch } from './epoch-watch.js';
import { Fills } from './fills.js';
import { Hashes } from './hashes.js';
import { Invalidator } from './invalidator.js';
import { Link } from './link.js';
import { Member } from './member.js';
import { type Read, Reader } from './reader.js';
import { Reconciler, type Reconciliation } from './reconciler.js';
import { DEFAULT_TIMEOUT_MS, LEASE_MS } from './timing.js';

export interface CoherenceOptions {
  secret?: string | undefined;
  timeoutMs?: number | undefined;
  /** Called once per outage, with the latest failure. */
  onOutage?: (cause: unknown) => void;
}

/** The shared tier over any `Backend`. It does no I/O itself, so it also runs on a simulated server. */
export class CoherentTier implements SharedTier {
  /** As receipts name this process. */
  readonly process: string;
  private readonly hashes: Hashes;
  private readonly link: Link;
  private readonly confirmations: Confirmations;
  private readonly member: Member | undefined;
  private readonly invalidator: Invalidator;
  private readonly reader: Reader;
  private readonly fills: Fills;
  private readonly reconciler: Reconciler;
  private closing: Promise<void> | undefined;

  constructor(host: TierHost, open: (session: Session) => Backend, options: CoherenceOptions = {}) {
    const { clock, namespace } = host;
    const process = clock.token();
    const hashes = new Hashes(host.salt, options.secret);
    const { fingerprint } = hashes;
    const backend = open({ clock, namespace, process, fingerprint, onMessage: (message) => this.receive(message) });
    const link = new Link(backend, clock, options.timeoutMs ?? DEFAULT_TIMEOUT_MS, options.onOutage ?? (() => {}));
    const epochs = new EpochWatch(clock);
    const entries = new Entries(host, hashes);
    const member = host.hasMemory ? new Member(host, link, epochs, this.acknowledge.bind(this)) : undefined;

    this.process = process;
    this.hashes = hashes;
    this.link = link;
    this.member = member;
    this.confirmations = new Confirmations(link, clock, epochs);
    this.invalidator = new Invalidator(host, link, this.confirmations, (epoch, record) => {
      member?.receive(epoch, { ...record, author: process });
    });
    this.reader = new Reader(host, link, hashes, entries, this.invalidator, member);
    this.fills = new Fills(host, link, hashes, entries, member);
    this.reconciler = new Reconciler(link, clock, hashes);
    if (member === undefined) return;
    member.sync();
    // A record appended between the join and the subscription would otherwise wait for the first renewal.
    void link.listen().then(() => member.sync());
    this.reconciler.schedule();
  }

  hashTag(text: string): number {
    return this.hashes.tag(text);
  }

  catchUp(): Promise<void> | undefined {
    return this.member?.catchUp();
  }

  read(key: SharedKey): Promise<SharedRead> {
    return this.reader.read(key);
  }

  claim(key: SharedKey, seen: Sighting, signal: AbortSignal): Promise<Claim> {
    return this.fills.claim(key, seen as Read | undefined, signal);
  }

  invalidate(tags: readonly TagId[], mode: InvalidationMode, wait: boolean): Promise<Receipt> {
    return this.invalidator.invalidate(tags, mode, wait);
  }

  reconcile(): Promise<Reconciliation> {
    return this.reconciler.run();
  }

  status(): TierStatus {
    return {
      state: this.link.state,
      leaseMs: LEASE_MS,
      pendingInvalidations: this.invalidator.backlog,
      invalidationLagMs: this.invalidator.lagMs,
      counters: { ...this.link.counters },
    };
  }

  close(): Promise<void> {
    this.reconciler.close();
    this.closing ??= Promise.all([this.member?.leave(), this.invalidator.close(), this.fills.close()]).then(() =>
      this.link.close(),
    );
    return this.closing;
  }

  private receive(message: Message): void {
    switch (message.kind) {
      case 'record':
        this.link.noteRecord(true);
        this.member?.receive(message.epoch, message.record);
        break;
      case 'epoch':
        if (message.epoch !== this.member?.epoch) this.member?.sync();
        break;
      case 'ack':
        this.confirmations.acknowledged(message.member, message.epoch, message.number);
        break;
      case 'filled':
        this.fills.wake(message.key);
    }
  }

  private acknowledge(author: string, epoch: string, number: number): void {
    if (author === this.process) this.confirmations.acknowledged(author, epoch, number);
    else this.link.withDeadline((backend) => backend.acknowledge(author, epoch, number)).catch(() => {});
  }
}
