import type { ServerResponse } from 'node:http';
import type { Clock } from '../../../index.js';

/** About what a response holds in buffers while it streams to a client that does not read. */
const STREAM_BYTES = 64 * 1024;
const SWEEP_MS = 1000;
/** While streams are over their budget, a client may take nothing for this many sweeps. */
const PATIENT_SWEEPS = 10;

/**
 * The budget for responses that stream at their clients' pace. Only those that wait for their client count, so a quiet
 * event stream does not. Over budget, the clients that have stalled longest are cut off, and never one that is reading.
 */
export class Streams {
  /** By response, the sweeps since its client last took all that it was given. */
  private readonly open = new Map<ServerResponse, number>();
  private isSweeping = false;

  constructor(
    private readonly maxBytes: number,
    private readonly clock: Clock,
  ) {}

  get bytes(): number {
    return this.waiting().length * STREAM_BYTES;
  }

  /** Whether a quarter of the budget is in use. */
  get isCrowded(): boolean {
    const crowd = this.maxBytes / 4;
    return this.open.size * STREAM_BYTES > crowd && this.bytes > crowd;
  }

  add(res: ServerResponse): void {
    if (res.destroyed) return;
    const { open } = this;
    open.set(res, 0);
    res.on('drain', () => open.has(res) && open.set(res, 0)).once('close', () => open.delete(res));
    if (!this.isSweeping) this.sweepLater();
  }

  private waiting(): [ServerResponse, number][] {
    return [...this.open].filter(([res]) => res.writableNeedDrain);
  }

  private sweepLater(): void {
    this.isSweeping = this.open.size > 0;
    if (this.isSweeping) this.clock.after(SWEEP_MS, () => this.sweep(), 'background');
  }

  private sweep(): void {
    const longestFirst = this.waiting().sort(([, a], [, b]) => b - a);
    const excess = longestFirst.length - Math.floor(this.maxBytes / STREAM_BYTES);
    for (const [rank, [res, sweeps]] of longestFirst.entries()) {
      if (rank < excess && sweeps >= PATIENT_SWEEPS) res.destroy();
      else this.open.set(res, sweeps + 1);
    }
    this.sweepLater();
  }
}
