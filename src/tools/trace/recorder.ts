import type { Cache } from '../../cache.js';
import { definitionsOf } from '../../core/definitions.js';
import type { Engine } from '../../core/engine.js';
import { checkCount, checkOptionNames } from '../../core/model/check.js';
import { hashText } from '../../core/model/hash.js';
import { invalidOption } from '../../core/model/units.js';
import type { DecisionEvent } from '../../core/observe/observer.js';
import { RECORDING_COLUMNS, RECORDING_MARK, RECORDING_VERSION, type RecordingHeader } from './recording-format.js';

export interface TraceRecorderOptions {
  /** The most requests kept, at 40 bytes each: from 1,000 to 5,000,000. Default 200,000. */
  maxRequests?: number;
}

export interface TraceRecorder {
  /** The trace so far, as the text of a file for `safehit trace`. Recording goes on. */
  snapshot(): string;
  /** Ends the recording, and returns its last snapshot. */
  stop(): string;
}

const REQUESTS = { least: 1000, usual: 200_000, most: 5_000_000 };
/** The numbers in a row, in the order of `RECORDING_COLUMNS`. */
const WIDTH = 5;
/** A sample of fewer keys says too little, so the recording ends instead. */
const FEWEST_SAMPLED_KEYS = 100;
const HASH_RANGE = 2 ** 52;

const toThousandths = (value: number): number => Math.round(value * 1000) / 1000;

class Recording {
  private readonly rows: Float64Array;
  private length = 0;
  private sampleRate = 1;
  private hits = 0;
  private readonly totals = { requests: 0, bytes: 0, cost: 0 };
  private readonly startedAt: number;
  /** Never written, so a reader of the file cannot try out guesses at a key, nor match two recordings. */
  private readonly secret: string;
  readonly stopListening: () => void;

  constructor(
    private readonly engine: Engine,
    maxRequests: number,
  ) {
    this.rows = new Float64Array(maxRequests * WIDTH);
    this.startedAt = engine.clock.now();
    this.secret = engine.clock.token();
    this.stopListening = engine.observer.listen((event) => this.add(event));
  }

  text(): string {
    const { rows, length, sampleRate, totals, hits } = this;
    const { maxBytes, maxEntries } = this.engine.memory;
    const header: RecordingHeader = {
      version: RECORDING_VERSION,
      sampleRate,
      rows: length / WIDTH,
      totals,
      hits,
      capacity: Number.isFinite(maxBytes) ? { unit: 'bytes', limit: maxBytes } : { unit: 'entries', limit: maxEntries },
    };
    const lines = [`${RECORDING_MARK} ${JSON.stringify(header)}`, RECORDING_COLUMNS];
    for (let at = 0; at < length; at += WIDTH) {
      lines.push(`${rows[at]},${rows[at + 1]},${rows[at + 2]},${rows[at + 3]},${rows[at + 4]}`);
    }
    return `${lines.join('\n')}\n`;
  }

  private add(event: DecisionEvent): void {
    // No capacity would have turned these into hits.
    if (event.outcome === 'bypass' || event.outcome === 'error') return;
    const { rows, totals } = this;
    const [bytes, cost] = [Math.ceil(event.bytes), toThousandths(event.cost)];
    totals.requests++;
    totals.bytes += bytes;
    totals.cost += cost;
    if (event.layer === 'memory' || event.coalesced) this.hits++;

    const key = hashText(this.secret + event.keyHash, 0);
    if (!this.isSampled(key)) return;
    const time = toThousandths(this.engine.clock.now() - this.startedAt);
    rows.set([key, bytes, cost, time, hashText(this.secret + event.tenantHash, 0) >>> 0], this.length);
    this.length += WIDTH;
    while (this.length === rows.length && this.hasKeysToSpare()) this.halve();
    if (this.length === rows.length) this.stopListening();
  }

  private isSampled(key: number): boolean {
    return key < HASH_RANGE * this.sampleRate;
  }

  private hasKeysToSpare(): boolean {
    const keys = new Set<number>();
    for (let at = 0; at < this.length; at += WIDTH) {
      if (keys.add(this.rows[at]).size === 2 * FEWEST_SAMPLED_KEYS) return true;
    }
    return false;
  }

  /** Drops half of the keys with all their requests, so that reuse distances stay in proportion. */
  private halve(): void {
    const { rows, length } = this;
    this.sampleRate /= 2;
    this.length = 0;
    for (let at = 0; at < length; at += WIDTH) {
      if (!this.isSampled(rows[at])) continue;
      for (let column = 0; column < WIDTH; column++) rows[this.length++] = rows[at + column];
    }
  }
}

/**
 * Records a cache's reads for `safehit trace`, which then says what more or less memory would buy. It keeps hashes,
 * never key fields, and stays within `maxRequests` by sampling keys. Hits are slower while it runs.
 *
 * @example
 * const recorder = recordTrace(cache);
 * // An hour of traffic later:
 * await writeFile('cache.trace', recorder.stop());
 */
export function recordTrace(cache: Cache, options: TraceRecorderOptions = {}): TraceRecorder {
  checkOptionNames(options, ['maxRequests'], 'recordTrace');
  const maxRequests = checkCount(options.maxRequests ?? REQUESTS.usual, 'recordTrace: maxRequests', REQUESTS.least);
  if (maxRequests > REQUESTS.most) throw invalidOption('recordTrace: maxRequests', `at most ${REQUESTS.most}`);
  const recording = new Recording(definitionsOf(cache).engine, maxRequests);
  return {
    snapshot: () => recording.text(),
    stop() {
      recording.stopListening();
      return recording.text();
    },
  };
}
