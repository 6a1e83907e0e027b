// One process of the service under test: a production cache, and one definition written as the config says.

import { reconcile } from '../../adapters/postgres/reconcile.js';
import { type RevisionEvents, revisionEvents } from '../../adapters/postgres/revision-events.js';
import { type Cache, createCache } from '../../cache.js';
import { type DefinitionHooks, INTERNAL, internalOf, type ReadHooks } from '../../core/hooks.js';
import type { Detailed } from '../../core/model/decision.js';
import { type Entry, NO_DEPENDENCIES } from '../../core/model/entry.js';
import type { LoadContext } from '../../core/options/context.js';
import { POLICIES } from '../../core/policy/policies.js';
import type { Capacity, Policy } from '../../core/policy/policy.js';
import type { Reader } from '../../core/reader.js';
import type { Store } from '../../core/tier.js';
import type { Definition } from '../../definition.js';
import { type Answer, type Asking, forgedAnswerTo, isIntact, type Question } from './answer.js';
import type { Authority, Row, Version } from './authority.js';
import { FrequencyAdmission } from './frequency-admission.js';
import { type LabClock, TICK_MS, toDeadline, toResolution } from './lab-clock.js';
import { type Config, DAY_MS, type EventOf } from './manifest/schema.js';
import type { Origin } from './origin.js';

/** For the engine's limits that a manifest does not model. */
const UNLIMITED = 2 ** 30;
const NO_TIMEOUT_MS = 100 * DAY_MS;
/** Stands in the key for a field that the config leaves out. */
const OMITTED = '*';

const CHECK_PAYLOAD: ReadHooks = { refuse: (answer) => !isIntact(answer as Answer) };

interface Key {
  readonly tenant: string;
  readonly principal: string;
  /** A resource's id; or a semantic group's, in an array so that the two cannot collide. */
  readonly subject: string | readonly [string];
  readonly variant: string;
  readonly revision: number;
}

export interface World {
  readonly clock: LabClock;
  readonly authority: Authority;
  readonly origin: Origin;
  readonly store: Store | undefined;
}

export class Service {
  readonly cache: Cache;
  readonly events: RevisionEvents<Pick<Key, 'tenant' | 'subject'>>;
  private readonly answers: Definition<Key, Answer, Asking, Pick<Key, 'tenant' | 'subject'>>;
  private readonly entries: Reader['entries'];
  private readonly stores: boolean;
  private readonly omitted: ReadonlySet<string>;
  /** With `trustLastEvent`: the revision that the latest event to arrive gave each resource. */
  private readonly heard = new Map<Row, number>();
  private teaching: FrequencyAdmission | undefined;
  private planting = false;

  constructor(
    private readonly config: Config,
    private readonly world: World,
  ) {
    const { clock, origin, store } = world;
    this.stores = config.policy !== 'none' && config.capacityBytes > 0;
    this.omitted = new Set(config.omitFromKey);
    this.cache = createCache({
      clock,
      ...(store && { store }),
      maxBytes: Math.max(1, config.capacityBytes),
      maxRefreshes: UNLIMITED,
      policy: (capacity) => this.makePolicy(capacity),
    });
    const hooks: DefinitionHooks = { shareLoads: config.singleflight, owned: store === undefined };
    const revisions = (_key: Key, { row }: Asking): number => this.heard.get(row) ?? row.current.revision;
    const load = (_key: Key, ctx: LoadContext<Asking>): Promise<Answer> => {
      if (!this.stores) ctx.noStore();
      return origin.load(ctx);
    };
    this.answers = this.cache.define({
      name: 'answer',
      scope: 'principal',
      key: ['subject', 'variant', 'revision'],
      resource: ['subject'],
      load,
      size: (answer: Answer) => answer.version.resource.bytes,
      // The manifest's freshness includes its last instant, and the engine's does not.
      ttl: toResolution(config.ttlMs) + TICK_MS / 2,
      staleWhileRevalidate: toResolution(config.staleWhileRevalidateMs),
      staleIfError: toResolution(config.staleIfErrorMs),
      loadTimeout: toDeadline(config.loadTimeoutMs ?? NO_TIMEOUT_MS),
      maxLoads: UNLIMITED,
      backoff: false,
      // With nothing stored or shared there is nothing to guard, and the baseline must load once per request.
      ...(config.validateOnRead && (this.stores || config.singleflight) && { revisions }),
      ...(origin.leaseMs !== undefined && { lease: toDeadline(origin.leaseMs) }),
      ...{ [INTERNAL]: hooks },
    });
    this.entries = internalOf<Reader>(this.answers, 'entries', 'The definition', 'cache.define()').entries;
    this.events = revisionEvents({ cache: this.cache, definition: this.answers });
  }

  read(asking: Asking): Promise<Detailed<Answer>> {
    const options = { context: asking, [INTERNAL]: this.config.validatePayload ? CHECK_PAYLOAD : undefined };
    return this.answers.getDetailed(this.keyOf(asking.event, asking.truth), options);
  }

  /** Reads that are waiting for a load. */
  get waiters(): number {
    return this.entries.counters.now.waiters;
  }

  fellBack(): void {
    this.teaching?.discountFallback();
  }

  /** Writes a forged entry straight into memory, past the loader and the policy's admission. */
  poison(event: EventOf<'poison'>): void {
    if (!this.stores) return;
    const { entries } = this;
    const { engine, contract, index, authority } = entries;
    const row = this.world.authority.row(event.resourceId);
    const parts = contract.schema.read({ ...this.keyOf(event, row.current) });
    const now = engine.clock.now();
    const entry: Entry = {
      kind: 'value',
      value: forgedAnswerTo(event, row.current, now),
      copy: false,
      storedAt: now,
      freshUntil: now + contract.ttl,
      staleWhileRevalidate: contract.staleWhileRevalidate,
      staleIfError: contract.staleIfError,
      keepPrevious: 0,
      position: engine.log.position,
      resource: 0,
      tags: entries.declaredTags(parts),
      revisions: authority.ask(parts, { row }) as string | undefined,
      dependencies: NO_DEPENDENCIES,
      bytes: Math.max(1, row.current.resource.bytes),
      cost: row.current.resource.computeUnits,
      local: true,
    };
    this.planting = true;
    engine.memory.put(index, parts, entry, now);
    this.planting = false;
  }

  /** A broker delivers a versioned event to this process. */
  async hear({ resourceId, tenantId, generation, permissionRevision }: EventOf<'revision-event'>): Promise<void> {
    const { authority } = this.world;
    if (this.config.trustLastEvent) {
      const row = authority.row(resourceId);
      this.heard.set(row, authority.revisionOf({ ...row.current.resource, generation, permissionRevision }));
      return;
    }
    const resource = { tenant: this.omitted.has('tenantId') ? OMITTED : tenantId, subject: resourceId };
    await this.events.apply({ resource, generation, permissionRevision });
  }

  /** Compares memory with the authority, and returns how many entries it invalidated. */
  async reconcile(): Promise<number> {
    const { authority } = this.world;
    const { repaired } = await reconcile(this.answers, {
      revisionOf: (answer) => answer.version.revision,
      authority: (keys) =>
        keys.map(({ subject }) => (typeof subject === 'string' ? authority.row(subject).current.revision : null)),
    });
    return repaired;
  }

  private keyOf(question: Question, version: Version): Key {
    const { config, omitted } = this;
    const group = config.semanticMode === 'unsafe' && question.kind === 'request' ? question.semanticGroup : undefined;
    return {
      tenant: omitted.has('tenantId') ? OMITTED : question.tenantId,
      principal: omitted.has('principalScope') ? OMITTED : question.principalScope,
      subject: group === undefined ? question.resourceId : [group],
      variant: omitted.has('variant') ? OMITTED : (question.variant ?? ''),
      revision: config.completeIdentity ? version.revision : 0,
    };
  }

  private makePolicy(capacity: Capacity): Policy {
    const name = this.config.policy === 'none' ? 'lru' : this.config.policy;
    const policy = name === 'frequency-admission' ? new FrequencyAdmission() : POLICIES[name](capacity);
    if (policy instanceof FrequencyAdmission) this.teaching = policy;
    const admit: Policy['admit'] = policy.admit.bind(policy);
    policy.admit = (hash: number, weight = 0, cost = 0, tenant = 0) =>
      admit(hash, weight, cost, tenant) || this.planting;
    return policy;
  }
}
