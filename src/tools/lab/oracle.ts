// Judges answers from the manifest alone. It trusts none of the engine's checks, keys, checksums or ages.
import type { Answer, Asking } from './answer.js';
import { toResolution } from './lab-clock.js';
import { type Config, REVISION_FIELDS, type Resource } from './manifest/schema.js';
import { isHit, type Mismatch, type Outcome } from './results.js';

/** How old an answer may be when it is served as `decision`. */
function longestAge(config: Config, decision: Outcome['decision']): number {
  if (decision === 'stale-while-revalidate') return config.ttlMs + config.staleWhileRevalidateMs;
  return decision === 'stale-if-error' ? config.ttlMs + config.staleIfErrorMs : config.ttlMs;
}

/** Every way in which `answer` is not what the request was owed; `undefined` if there is none. */
export function judge(
  asking: Asking,
  answer: Answer,
  served: Pick<Outcome, 'decision' | 'coalesced'>,
  config: Config,
): Mismatch[] | undefined {
  const { event, truth } = asking;
  const found: Mismatch[] = [];
  const compare = (field: string, served: Mismatch['served'], owed: Mismatch['truth']): void => {
    if (served !== owed) found.push({ field, served, truth: owed });
  };
  compare('tenantId', answer.tenantId, event.tenantId);
  compare('principalScope', answer.principalScope, event.principalScope);
  compare('variant', answer.variant, event.variant ?? null);

  const { resource: source, serial } = answer.version;
  const sameResource = source.id === event.resourceId;
  // A read that waited may rightly get a version that came while it did.
  const owed: Resource = sameResource && serial >= truth.serial ? source : truth.resource;
  if (owed !== source) for (const field of REVISION_FIELDS) compare(field, source[field], owed[field]);
  const hit = isHit(served);
  // Joining a load promises its revisions, not a change that was made under it without one.
  if (hit || !sameResource) {
    compare('exists', source.exists, owed.exists);
    compare('answerId', answer.payload, owed.answerId);
  } else compare('answerId', answer.payload, source.answerId);
  if (!sameResource && found.length > 0) compare('resourceId', source.id, event.resourceId);

  const age = toResolution(asking.askedAt - answer.loadedAt);
  const limit = toResolution(longestAge(config, served.decision));
  if (hit && age > limit) compare('ageMs', age, limit);
  return found.length === 0 ? undefined : found;
}
