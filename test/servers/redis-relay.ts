import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/** A TCP relay in front of one loopback port, which can fail the way a network does. */
export interface Relay {
  readonly url: string;
  readonly port: number;
  /** A silent partition: connections stay open, new ones are accepted, and bytes are held back until `heal`. */
  partition(direction?: 'both' | 'requests' | 'replies'): void;
  heal(): void;
  /** Closes every open connection, with whatever was held back. New ones are accepted. */
  drop(): void;
  /** The open connections go silent for ever, as when a NAT forgets them. New ones work. */
  orphan(which?: 'all' | 'subscribers'): void;
  /** New connections go to `port`, and the open ones stay where they are, as when a DNS name moves. */
  retarget(port: number): void;
  /** Bytes that clients have sent so far. */
  bytesSent(): number;
  stop(): Promise<void>;
}

export async function startRelay(firstPort: number): Promise<Relay> {
  let targetPort = firstPort;
  const sockets = new Map<Socket, 'requests' | 'replies'>();
  const orphans = new WeakSet<Socket>();
  const subscribers = new WeakSet<Socket>();
  let held: 'both' | 'requests' | 'replies' | 'none' = 'none';
  let bytesSent = 0;

  function apply(): void {
    for (const [socket, direction] of sockets) {
      if (held === 'both' || held === direction) socket.pause();
      else socket.resume();
    }
  }

  function forward(from: Socket, to: Socket, direction: 'requests' | 'replies'): void {
    sockets.set(from, direction);
    from.on('data', (chunk) => {
      if (direction === 'requests') bytesSent += chunk.length;
      if (/\nsubscribe\r/i.test(chunk.toString('latin1', 0, 64))) subscribers.add(from).add(to);
      if (!orphans.has(from)) to.write(chunk);
    });
    from.on('error', () => {});
    from.on('close', () => {
      sockets.delete(from);
      to.end();
    });
  }

  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ host: '127.0.0.1', port: targetPort, noDelay: true });
    forward(client, upstream, 'requests');
    forward(upstream, client, 'replies');
    apply();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address() as AddressInfo;

  function drop(): void {
    for (const socket of sockets.keys()) socket.destroy();
  }

  return {
    url: `redis://127.0.0.1:${port}`,
    port,
    partition(direction = 'both') {
      held = direction;
      apply();
    },
    heal() {
      held = 'none';
      apply();
    },
    drop,
    orphan(which = 'all') {
      for (const socket of sockets.keys()) if (which === 'all' || subscribers.has(socket)) orphans.add(socket);
    },
    retarget(port) {
      targetPort = port;
    },
    bytesSent: () => bytesSent,
    async stop() {
      drop();
      await once(server.close(), 'close');
    },
  };
}
