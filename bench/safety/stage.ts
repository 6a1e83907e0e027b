import { type ChildProcess, fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { type RedisServer, until } from '../../test/servers/redis.js';
import { type Relay, startRelay } from '../../test/servers/redis-relay.js';
import { type Instance, type Library, libraries, type Setup, type Weakness } from './libraries.js';

/** Long enough for a bus message or a background write to arrive. */
export const settle = () => sleep(300);

/** One run of one scenario: an origin, and instances of a library with their own memory and connections. */
export class Stage {
  /** No earlier run has used it. */
  readonly key = randomUUID();
  /** What the origin answers for keys that begin with `key`. */
  origin: () => unknown = () => 'old';
  loads = 0;
  readonly #instances: Instance[] = [];
  readonly #relays: Relay[] = [];
  readonly #children: ChildProcess[] = [];

  constructor(
    readonly name: string,
    readonly redis: RedisServer,
    readonly remedy?: Weakness,
  ) {}

  get library(): Library {
    return libraries[this.name];
  }

  /** Reads in another process, whose event loop can take a bus message while this one is busy. */
  async openElsewhere(): Promise<(keys: string[]) => Promise<unknown[]>> {
    const child = fork(new URL('reader.ts', import.meta.url), [this.name, String(this.redis.port)]);
    this.#children.push(child);
    await once(child, 'message');
    const read = async (keys: string[]) => {
      child.send({ keys, origin: this.origin() });
      return (await once(child, 'message'))[0];
    };
    await read([randomUUID()]);
    return read;
  }

  /** Resolves once the instance is connected. */
  async open(setup: Partial<Setup> = {}): Promise<Instance> {
    const load = async (key: string) => {
      if (!key.startsWith(this.key)) return 'warm';
      this.loads++;
      return this.origin();
    };
    const instance = await this.library.open({ port: this.redis.port, load, remedy: this.remedy, ...setup });
    this.#instances.push(instance);
    await instance.get(randomUUID());
    await until('a delete to succeed', () => instance.delete(randomUUID()).then(() => true));
    await settle();
    return instance;
  }

  async relay(): Promise<Relay> {
    const relay = await startRelay(this.redis.port);
    this.#relays.push(relay);
    return relay;
  }

  /** Reads until no instance loads, since a library that cached nothing would pass for safe. */
  prime(instances: Instance[], keys: string[] = [this.key]): Promise<void> {
    return until('the values to be cached', async () => {
      const before = this.loads;
      for (const instance of instances) await Promise.all(keys.map((key) => instance.get(key)));
      return this.loads === before;
    });
  }

  async close(): Promise<void> {
    for (const relay of this.#relays) relay.heal();
    for (const child of this.#children) child.disconnect();
    await settle();
    await Promise.all(this.#instances.map((instance) => instance.close()));
    await Promise.all(this.#relays.map((relay) => relay.stop()));
  }
}
