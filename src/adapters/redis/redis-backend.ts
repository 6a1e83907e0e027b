import {
  type Backend,
  type ClaimReply,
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
import * as replies from './replies.js';
import { runScript } from './run-script.js';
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

  get(keys: readonly string[]): Promise<readonly (string | null)[]> {
    const names = keys.map((key) => this.names.entry(key));
    type Texts = (string | null)[];
    return this.commands.use((client) => {
      if (client.cluster === undefined) return client.send(names[0], ['MGET', ...names]) as Promise<Texts>;
      // One command cannot span slots, but the client writes them together. Unlike GET, MGET takes a key of any type.
      const texts = names.map((name) => client.send(name, ['MGET', name]) as Promise<Texts>);
      return Promise.all(texts).then((each) => each.map(([text]) => text));
    });
  }

  claim(key: string, seen: string, token: string, ttlMs: number): Promise<ClaimReply> {
    return this.onEntry(scripts.CLAIM, key, [seen, token, `${ttlMs}`, this.names.inbox(this.session.process)]);
  }

  async renew(key: string, token: string, ttlMs: number): Promise<void> {
    await this.onEntry(scripts.RENEW, key, [token, `${ttlMs}`]);
  }

  async store(key: string, token: string, text: string, ttlMs: number): Promise<boolean> {
    return Number(await this.onEntry(scripts.STORE, key, [token, key, text, `${ttlMs}`])) === 1;
  }

  async release(key: string, token: string, drop: boolean): Promise<void> {
    await this.onEntry(scripts.RELEASE, key, [token, key, flag(drop)]);
  }

  async discard(key: string, seen: string): Promise<void> {
    await this.onEntry(scripts.DISCARD, key, [seen]);
  }

  /** The cursor is a primary's place among the primaries, and its own cursor. */
  scan(cursor: string): Promise<{ cursor: string; keys: string[] }> {
    const [place, from] = (cursor || '0 0').split(' ');
    const args = ['SCAN', from, 'MATCH', this.names.entryPattern, 'COUNT', '200'];
    return this.commands.use(async (client) => {
      const addresses = client.cluster?.addresses() ?? [''];
      const index = Math.min(Number(place), addresses.length - 1);
      const page = client.cluster?.sendTo(addresses[index], args) ?? client.send(this.names.log[0], args);
      const [next, names] = (await page) as [string, string[]];
      const keys = names.map((name) => this.names.hashOf(name));
      if (next !== '0') return { cursor: `${index} ${next}`, keys };
      return { cursor: index + 1 < addresses.length ? `${index + 1} 0` : '', keys };
    });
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
  private onLog<Reply extends unknown[]>(script: scripts.Script, retire: string, args: string[]) {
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

  private onEntry<Reply>(script: scripts.Script, key: string, args: string[]): Promise<Reply> {
    const keys = [this.names.entry(key), this.names.fillLease(key)];
    return this.commands.use((client) => runScript(client, script, keys, args) as Promise<Reply>);
  }
}
