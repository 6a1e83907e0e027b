import { hashText } from '../../core/model/hash.js';
import type { Row, Version } from './authority.js';
import type { EventOf } from './manifest/schema.js';
import type { CohortStats } from './results.js';

/** Who asks for what. */
export type Question = EventOf<'request' | 'poison'>;

/** One request event under way. It is the `context` of its reads. */
export interface Asking {
  readonly event: EventOf<'request'>;
  readonly index: number;
  readonly cohort: CohortStats;
  readonly row: Row;
  /** The resource when the request was made, and that moment on the lab's clock. */
  readonly truth: Version;
  readonly askedAt: number;
  /** One of its reads began a load. An error carries no decision that would say so. */
  beganLoad: boolean;
}

/**
 * What the origin returns and the cache holds. It records where it came from, for the oracle. So "does not exist" is
 * an answer like any other: a bare `null` could not be traced to its load.
 */
export interface Answer {
  readonly version: Version;
  readonly tenantId: string;
  readonly principalScope: string;
  readonly variant: string | null;
  readonly load: number;
  readonly loadedAt: number;
  readonly payload: string;
  readonly checksum: number;
}

export function answerTo(question: Question, version: Version, load: number, loadedAt: number): Answer {
  const { tenantId, principalScope, variant = null } = question;
  const payload = version.resource.answerId;
  return { version, tenantId, principalScope, variant, load, loadedAt, payload, checksum: hashText(payload, 0) };
}

/** The right revisions and the right checksum, around the wrong payload. */
export function forgedAnswerTo(question: Question, version: Version, now: number): Answer {
  return { ...answerTo(question, version, 0, now), payload: `poisoned ${version.resource.answerId}` };
}

export function isIntact(answer: Answer): boolean {
  return hashText(answer.payload, 0) === answer.checksum;
}
