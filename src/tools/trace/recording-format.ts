import type { Capacity } from '../../core/policy/policy.js';
import type { Tally } from './trace.js';

// A recording is one line of RECORDING_MARK, a space and a RecordingHeader as JSON, and then CSV.

export const RECORDING_MARK = '#safehit-trace';
export const RECORDING_VERSION = 1;
export const RECORDING_COLUMNS = 'key,size,cost,time_ms,tenant';

export interface RecordingHeader {
  readonly version: typeof RECORDING_VERSION;
  /** The share of keys that the rows hold. */
  readonly sampleRate: number;
  /** The number of rows, by which a file that was cut short is known. */
  readonly rows: number;
  /** Of all reads, sampled or not. */
  readonly totals: Readonly<Tally>;
  /** Of those, the reads that were answered from memory or joined a load. */
  readonly hits: number;
  /** The recorded cache's own limit. */
  readonly capacity: Capacity;
}
