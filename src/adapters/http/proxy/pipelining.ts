import type { ServerResponse } from 'node:http';
import type { Socket } from 'node:net';

const queues = new WeakMap<Socket, Set<ServerResponse>>();

/**
 * Has a pipelined response close with its connection. Node closes only the one whose turn it is, and the others would
 * hold their share of the transit budget, and their request to the origin, for ever.
 */
export function closeWithConnection(res: ServerResponse): void {
  const { socket } = res.req;
  const queue = queues.get(socket) ?? queueOf(socket);
  const leave = (): void => void queue.delete(res);
  queue.add(res.once('socket', leave).once('close', leave));
}

function queueOf(socket: Socket): Set<ServerResponse> {
  const queue = new Set<ServerResponse>();
  queues.set(socket, queue);
  socket.once('close', () => {
    for (const res of queue) res.destroy().emit('close');
  });
  return queue;
}
