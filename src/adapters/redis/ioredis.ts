// ioredis, by the little that we call of it.
import slotOf from 'cluster-key-slot';
import type { Client, Driver } from './driver.js';

interface LibraryClient {
  readonly status: string;
  on(event: 'error', listener: (error: Error) => void): unknown;
  on(event: 'message', listener: (channel: string, message: string) => void): unknown;
  connect(): Promise<unknown>;
  call(command: string, args: string[]): Promise<unknown>;
  subscribe(...channels: string[]): Promise<unknown>;
  disconnect(): void;
}

interface Redis extends LibraryClient {
  readonly options: { keyPrefix?: string; sentinels?: readonly unknown[] | null; host?: string; port?: number };
  duplicate(overrides: object): Redis;
}

interface Cluster extends LibraryClient {
  readonly options: { keyPrefix?: string; redisOptions?: { keyPrefix?: string } };
  /** Addresses by slot, the primary's first. */
  readonly slots: readonly (readonly string[] | undefined)[];
  nodes(role: 'master'): Redis[];
  duplicate(nodes: [], overrides: object): Cluster;
}

/** A hung server never answers a polite close, and waiting for that would keep the process alive. */
const PER_NODE = { keyPrefix: '', disconnectTimeout: 1 };
const OVERRIDES = { ...PER_NODE, lazyConnect: true, enableAutoPipelining: false, stringNumbers: false };

export function ioredisDriver(template: object): Driver {
  if ('nodes' in template) {
    const client = template as Cluster;
    const { keyPrefix, redisOptions } = client.options;
    const overrides = {
      ...OVERRIDES,
      scaleReads: 'master',
      clusterRetryStrategy: () => null,
      redisOptions: { ...redisOptions, ...PER_NODE },
    };
    const create = () => cluster(client.duplicate([], overrides));
    return { topology: 'cluster', keyPrefix: keyPrefix ?? redisOptions?.keyPrefix ?? '', create };
  }
  const client = template as Redis;
  // A client that loses its connection ends, and we make a new one.
  const overrides = { ...OVERRIDES, role: 'master', retryStrategy: null, sentinelRetryStrategy: null };
  return {
    topology: client.options.sentinels ? 'sentinel' : 'standalone',
    keyPrefix: client.options.keyPrefix ?? '',
    create: () => adapt(client.duplicate({ ...overrides, failoverDetector: true })),
  };
}

function adapt(connection: LibraryClient): Client {
  // `connect` only says that the connection closed. The event says why.
  let cause: Error | undefined;
  connection.on('error', (error) => {
    cause = error;
  });
  return {
    connect: () => connection.connect().catch((error) => Promise.reject(cause ?? error)),
    isAlive: () => connection.status !== 'end',
    send: (_key, args) => call(connection, args),
    subscribe(channels, listener) {
      connection.on('message', (_channel, message) => listener(message));
      return connection.subscribe(...channels);
    },
    destroy: () => connection.disconnect(),
  };
}

/** ioredis finds a command's keys by its name in lower case. */
function call(connection: LibraryClient, args: string[]): Promise<unknown> {
  return connection.call(args[0].toLowerCase(), args.slice(1));
}

function cluster(connection: Cluster): Client {
  const addressOf = ({ options }: Redis): string => `${options.host}:${options.port}`;
  return {
    ...adapt(connection),
    cluster: {
      shardOf(key) {
        const addresses = connection.slots[slotOf(key)];
        return addresses && { address: addresses[0], replicas: addresses.length - 1 };
      },
      addresses: () => connection.nodes('master').map(addressOf).sort(),
      async sendTo(address, args) {
        const node = connection.nodes('master').find((master) => addressOf(master) === address);
        if (node === undefined) throw new Error(`${address} is no longer a primary.`);
        return call(node, args);
      },
    },
  };
}
