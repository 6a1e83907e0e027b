// The official client. Its types are generic beyond use here, and the package is optional, so these name what we call.
import { setMaxListeners } from 'node:events';
import slotOf from 'cluster-key-slot';
import { ignore } from '../../core/port.js';
import { SafehitError } from '../../index.js';
import type { Client, Driver } from './driver.js';

interface Options {
  readonly socket?: object;
  readonly keyPrefix?: string | Buffer;
}

interface LibraryClient {
  readonly isOpen: boolean;
  on(event: 'error', listener: () => void): unknown;
  connect(): Promise<unknown>;
  subscribe(channels: string[], listener: (message: string) => void): Promise<unknown>;
  destroy(): unknown;
  duplicate(overrides: object): this;
}

interface Standalone extends LibraryClient {
  readonly options?: Options;
  sendCommand(args: string[]): Promise<unknown>;
}

interface Sentinel extends LibraryClient {
  sendCommand(isReadonly: boolean, args: string[]): Promise<unknown>;
}

interface ClusterNode {
  readonly address: string;
}

interface Cluster extends LibraryClient {
  readonly _options: { readonly defaults?: Options };
  readonly slots: readonly ({ master: ClusterNode; replicas?: readonly ClusterNode[] } | undefined)[];
  readonly masters: readonly ClusterNode[];
  nodeClient(node: ClusterNode): Standalone | Promise<Standalone>;
  sendCommand(key: string, isReadonly: boolean, args: string[]): Promise<unknown>;
}

/** Plain replies, our own deadlines, and no second cache in the way. */
const OVERRIDES = { commandOptions: { timeout: undefined }, keyPrefix: undefined, clientSideCache: undefined };

export function urlDriver(url: string): Driver {
  // Left unhandled on purpose. A missing package is no outage: it must end the process at its start, as a static
  // import would. No synchronous check works in both module formats and in a bundle.
  import('redis').catch((cause: unknown) => {
    const message = 'redisStore: url needs the package redis. Run npm install redis, or pass client instead.';
    throw new SafehitError('SAFEHIT_INVALID_OPTION', message, { cause });
  });
  return {
    topology: 'standalone',
    keyPrefix: '',
    async create() {
      const { createClient } = await import('redis');
      const client = createClient({ ...OVERRIDES, url, RESP: 2, socket: { reconnectStrategy: false } });
      return standalone(client as unknown as Standalone);
    },
  };
}

export function nodeRedisDriver(template: object): Driver {
  // Only a standalone client shows its options. The others have no documented way to tell their prefix.
  const { options, _keyPrefix } = template as { options?: Options; _keyPrefix?: string | Buffer };
  const keyPrefix = String(options?.keyPrefix ?? _keyPrefix ?? '');
  if ('masters' in template) {
    return { topology: 'cluster', keyPrefix, create: () => cluster(template as Cluster) };
  }
  if ('getSentinelNode' in template) {
    const overrides = { ...OVERRIDES, masterPoolSize: 1, replicaPoolSize: 0, reserveClient: true };
    const create = () => sentinel((template as unknown as Sentinel).duplicate(overrides));
    return { topology: 'sentinel', keyPrefix, create };
  }
  const client = template as Standalone;
  const socket = { ...client.options?.socket, reconnectStrategy: false };
  return { topology: 'standalone', keyPrefix, create: () => standalone(client.duplicate({ ...OVERRIDES, socket })) };
}

function adapt(connection: LibraryClient, send: Client['send']): Client {
  connection.on('error', ignore);
  return {
    send,
    connect: () => connection.connect(),
    isAlive: () => connection.isOpen,
    subscribe: (channels, listener) => connection.subscribe(channels, listener),
    // Some releases throw, and some reject, when it is closed already.
    destroy: () => void (async () => connection.destroy())().catch(ignore),
  };
}

function standalone(connection: Standalone): Client {
  return adapt(connection, (_key, args) => connection.sendCommand(args));
}

function sentinel(connection: Sentinel): Client {
  return adapt(connection, (_key, args) => connection.sendCommand(false, args));
}

function cluster(template: Cluster): Client {
  // The library's own `destroy` misses the socket on which it is still asking a hung node for the topology.
  const sockets = new AbortController();
  setMaxListeners(0, sockets.signal);
  // `duplicate` replaces `defaults` whole, and nothing documented gives the credentials and TLS settings in them.
  const { defaults } = template._options;
  const connection = template.duplicate({
    ...OVERRIDES,
    minimizeConnections: true,
    defaults: { ...defaults, socket: { ...defaults?.socket, signal: sockets.signal } },
  });
  const client = adapt(connection, (key, args) => connection.sendCommand(key, false, args));
  return {
    ...client,
    destroy() {
      client.destroy();
      sockets.abort();
    },
    cluster: {
      shardOf(key) {
        const shard = connection.slots[slotOf(key)];
        return shard && { address: shard.master.address, replicas: shard.replicas?.length ?? 0 };
      },
      addresses: () => connection.masters.map((node) => node.address).sort(),
      async sendTo(address, args) {
        const node = connection.masters.find((master) => master.address === address);
        if (node === undefined) throw new Error(`${address} is no longer a primary.`);
        return (await connection.nodeClient(node)).sendCommand(args);
      },
    },
  };
}
