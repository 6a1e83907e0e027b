import {
  type Backend,
  ignore,
  type LogState,
  type Roster,
  type RosterRequest,
  type Session,
  type SyncReply,
  type SyncRequest,
  type TagId,
  type TagTable,
} from '../../core/port.js';
import { Connection } from './connection.js';
import type { Driver } from './driver.js';
import { KeyNames } from './key-names.js';
import { Majority } from './majority.js';
import { RedisEntries } from './redis-entries.js';
import * as replies from './replies.js';
import { runScript, type Script } from './run-script.js';
import * as scripts from './scripts.js';

export interface BackendOptions {
  /** The size of the log's replication group, without its primary. */
  replicas?: number | undefined;
  /** Fields in one generation of the tag table. Redis doubles a hash's table beyond a power of two. */
  generationSize?: number;
  /** The records that are kept for members that have fallen behind. */
  logBytes?: number;
}

const flag = (value: boolean): string => (value ? '1' : '0');

/** `Backend` on Redis. */
export class RedisBackend implements Backend {
  readonly entries: RedisEntries;
  private readonly names: KeyNames;
  private readonly commands: Connection;
  /** `WAIT` blocks its connection, so with replicas the log has one of its own. */
  private readonly control: Connection;
  private readonly messages: Connection;
  private readonly majority: Majority | undefined;
  private listening = false;

  constructor(
    driver: Driver,
    private readonly session: Session,
    private readonly options: BackendOptions = {},
  ) {
    const { clock, namespace, process } = session;
    this.names = new KeyNames(driver.keyPrefix, namespace);
    const grouped = options.replicas === undefined ? driver.topology !== 'standalone' : options.replicas > 0;
    this.majority = grouped ? new Majority(driver.topology, options.replicas) : undefined;
    this.commands = new Connection(driver, clock);
    this.entries = new RedisEntries(this.commands, this.names, process);
    this.control = grouped ? new Connection(driver, clock) : this.commands;
    this.messages = new Connection(driver, clock, (client) =>
      client.subscribe([this.names.channel, this.names.inbox(process)], (text) => {
        const message = replies.parseMessage(text);
        if (message !== undefined) session.onMessage(message);
      }),
    );
  }

  async sync({ epoch, applied, settle, retire }: SyncRequest): Promise<SyncReply> {
    const args = [epoch, `${applied}`, flag(settle)];
    const [state, records] = await this.onLog<[string[]]>(scripts.SYNC, retire ? epoch : '', args);
    return { ...state, records: records.map(replies.parseRecord) };
  }

  async append(hard: readonly TagId[], soft: readonly TagId[], retire: boolean): Promise<Roster> {
    const { generationSize = 2 ** 20, logBytes = 2 ** 22 } = this.options;
    const shapes = [...hard, ...soft].filter((tag) => tag < 0).map((shape) => `${replies.familyField(shape)}${shape}`);
    const room = generationSize - hard.length - soft.length;
    const args = [hard.join(), soft.join(), shapes.join(), `${room}`, `${logBytes}`];
    const [state, members] = await this.onLog<[string[]]>(scripts.APPEND, retire ? '*' : '', args);
    return { ...state, members: members.map(replies.parseMember) };
  }

  async roster({ epoch, settle, evict }: RosterRequest): Promise<Roster> {
    const args = [epoch, flag(settle), ...evict.flatMap(({ id, renewal }) => [id, `${renewal}`])];
    const [state, members] = await this.onLog<[string[]]>(scripts.ROSTER, '', args);
    return { ...state, members: members.map(replies.parseMember) };
  }

  async lookUp(tags: readonly TagId[]): Promise<TagTable> {
    type Reply = [string, replies.Generation, replies.Generation];
    const [state, floor, young, old] = await this.onLog<Reply>(scripts.LOOK_UP, '', tags.flatMap(replies.fieldsOf));
    const histories = tags.map((tag, i) => replies.parseHistory(tag, i, young, old));
    return { ...state, floor: replies.parseMark(floor), histories };
  }

  async leave(): Promise<void> {
    const [state] = this.names.log;
    await this.control.use((client) => client.send(state, ['HDEL', state, `m:${this.session.process}`]));
  }

  async acknowledge(to: string, epoch: string, number: number): Promise<void> {
    const args = ['PUBLISH', this.names.inbox(to), `ack ${epoch} ${this.session.process} ${number}`];
    await this.commands.use((client) => client.send(this.names.log[0], args));
  }

  shardOf(key?: string): string {
    const cluster = this.commands.current?.cluster;
    if (cluster === undefined) return '';
    return cluster.shardOf(key === undefined ? this.names.log[0] : this.names.entry(key))?.address ?? '';
  }

  listen(): Promise<void> {
    this.listening = true;
    return this.messages.use(async () => {});
  }

  reconnect(): void {
    for (const connection of new Set([this.commands, this.control, this.messages])) connection.replace();
  }

  close(): void {
    for (const connection of [this.commands, this.control, this.messages]) connection.close();
  }

  /** `retire` is an epoch that must end, or `*` for whichever is current. */
  private onLog<Reply extends unknown[]>(script: Script, retire: string, args: string[]) {
    const { clock, fingerprint, process } = this.session;
    const { log, channel } = this.names;
    return this.control.use(async (client): Promise<[LogState, ...Reply]> => {
      const common = [fingerprint, process, channel, retire, clock.token()];
      const [text, ...rest] = (await runScript(client, script, log, common.concat(args))) as [string, ...Reply];
      const { state, replication } = replies.parseState(text);
      // A roster grants and confirms nothing that an append under the same epoch has not.
      if (this.majority && script !== scripts.ROSTER) await this.majority.confirm(client, log[0], replication);
      if (this.listening && !this.messages.current?.isAlive()) this.listen().catch(ignore);
      return [state, ...rest];
    });
  }
}
