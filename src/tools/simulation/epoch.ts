import { familyOf, type TagId } from '../../core/model/tags.js';
import type { LogRecord, Mark, MemberState, TagHistory } from '../../fleet/backend.js';

const NOTHING: Mark = { number: 0, time: 0 };

/** What a simulated server keeps; beyond it, the oldest part is forgotten. */
export interface Retention {
  readonly records: number;
  readonly tags: number;
}

/**
 * One epoch of the shared log, as the plainest model that meets `LogBackend`: a list of records, searched from its end.
 * Redis keeps a table instead, and one contract suite holds the two together.
 */
export class Epoch {
  head = 0;
  settled = false;
  readonly members = new Map<string, MemberState>();
  private renewals = 0;
  private readonly records: LogRecord[] = [];
  private tagCount = 0;

  constructor(
    readonly id: string,
    public floor: Mark,
    private readonly retention: Retention,
  ) {}

  renew(id: string, applied: number): void {
    this.members.set(id, { id, applied: applied > this.head ? 0 : applied, renewal: ++this.renewals });
  }

  recordsAfter(applied: number): LogRecord[] {
    const count = this.head - applied;
    return count > 0 && count <= Math.min(this.retention.records, this.records.length)
      ? this.records.slice(-count)
      : [];
  }

  append(unnumbered: Omit<LogRecord, 'number'>): LogRecord {
    const record = { ...unnumbered, number: ++this.head };
    this.records.push(record);
    this.tagCount += record.hard.length + record.soft.length;
    while (this.tagCount > this.retention.tags && this.records.length > 1) {
      const { number, time, hard, soft } = this.records.shift() as LogRecord;
      this.tagCount -= hard.length + soft.length;
      this.floor = { number, time };
    }
    return record;
  }

  history(tag: TagId): TagHistory {
    const last = (covers: (record: LogRecord) => boolean): Mark => {
      const record = this.records.findLast(covers);
      return record === undefined ? NOTHING : { number: record.number, time: record.time };
    };
    if (tag < 0) {
      const isRival = (other: TagId): boolean => other < 0 && other !== tag && familyOf(other) === familyOf(tag);
      return {
        hard: last(({ hard, soft }) => hard.some(isRival) || soft.some(isRival)),
        soft: NOTHING,
        earlierSoft: 0,
      };
    }
    const soft = last((record) => record.soft.includes(tag));
    const earlier = last((record) => record.number < soft.number && record.soft.includes(tag));
    return { hard: last((record) => record.hard.includes(tag)), soft, earlierSoft: earlier.number };
  }
}
