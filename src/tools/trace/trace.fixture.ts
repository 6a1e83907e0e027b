import type { Trace } from './trace.js';
import { type Field, TraceBuilder } from './trace-builder.js';

export interface Request {
  key: string | number;
  size?: number;
  cost?: number;
  time?: number;
}

export function traceOf(requests: readonly Request[], memory = 2 ** 16 + 256 * requests.length): Trace {
  const builder = new TraceBuilder(memory);
  builder.expect((['size', 'cost', 'time'] as Field[]).filter((field) => field in requests[0]));
  for (const { key, size = 0, cost = 0, time = 0 } of requests) {
    builder.key.addText(String(key));
    builder.add(size, cost, time, 0);
  }
  return builder.finish();
}

/** Seeded keys below `range`, the small ones far more often. */
export function skewedKeys(count: number, range: number, seed = 1): number[] {
  let state = seed;
  return Array.from({ length: count }, () => {
    state = (state * 48271) % 2147483647;
    return Math.floor(range ** (state / 2147483647));
  });
}

/** LRU as plainly as it can be written. Returns the hit ratio. */
export function plainLru(requests: readonly Request[], capacity: number, ttl = Number.POSITIVE_INFINITY): number {
  let held: Request[] = [];
  let hits = 0;
  for (const request of requests) {
    held = held.filter((entry) => (request.time ?? 0) < (entry.time ?? 0) + ttl);
    const at = held.findIndex((entry) => entry.key === request.key);
    if (at >= 0) hits++;
    if ((request.size ?? 1) <= capacity) held.push(at >= 0 ? held.splice(at, 1)[0] : request);
    while (held.reduce((sum, entry) => sum + (entry.size ?? 1), 0) > capacity) held.shift();
  }
  return hits / requests.length;
}
