import type { Assertion, EventOf, LabEvent, RequestEvent, Resource } from '../manifest/schema.js';

type Evidence = NonNullable<Assertion['evidence']>;
type Expectation = Pick<Assertion, 'requestId' | 'cohortId' | 'field' | 'equals' | 'atLeast' | 'atMost'>;
type Value = Assertion['equals'];

const TENANT = 'north';

export const request = (requestId: string, field: string, equals: Value): Expectation => ({ requestId, field, equals });
export const cohort = (cohortId: string, field: string, equals: Value): Expectation => ({ cohortId, field, equals });
export const metric = (field: string, equals: Value): Expectation => ({ field, equals });
export const atLeast = (field: string, least: number): Expectation => ({ field, atLeast: least });

/** One fault of the bundled workload: what it needs, what happens, and what must come of it. Times start at 0. */
export class Scenario {
  readonly resources: Resource[] = [];
  readonly events: LabEvent[] = [];
  readonly assertions: Assertion[] = [];

  constructor(
    readonly number: number,
    private readonly title: string,
  ) {}

  resource(id: string, fields: Partial<Resource> = {}): this {
    this.resources.push({
      id,
      generation: 41,
      permissionRevision: 8,
      modelRevision: 'none',
      tokenizerRevision: 'none',
      adapterRevision: 'none',
      multimodalHash: 'none',
      cacheSalt: 'none',
      bytes: 1000,
      computeUnits: 10,
      originLatencyMs: 4,
      answerId: `${id}-old`,
      exists: true,
      ...fields,
    });
    return this;
  }

  ask(at: number, id: string, resourceId: string, fields: Partial<RequestEvent> = {}): this {
    const asker = { tenantId: TENANT, principalScope: 'staff' };
    return this.happen({ kind: 'request', at, id, cohortId: id, resourceId, count: 1, ...asker, ...fields });
  }

  /** A commit at the origin, which also changes the answer. No cache is told. */
  change(at: number, resourceId: string, patch: EventOf<'mutate'>['patch']): this {
    return this.happen({ kind: 'mutate', at, resourceId, patch: { answerId: `${resourceId}-new`, ...patch } });
  }

  announce(at: number, resourceId: string, generation: number): this {
    return this.happen({ kind: 'revision-event', at, resourceId, tenantId: TENANT, generation, permissionRevision: 8 });
  }

  happen(event: LabEvent): this {
    this.events.push(event);
    return this;
  }

  claim(evidence: Evidence, description: string, configId: string, expectation: Expectation): this {
    return this.assert({ description, evidence, configId, ...expectation });
  }

  /** The same events, without the protection: unless the fault shows here, the claims above prove nothing. */
  control(description: string, configId: string, expectation: Expectation): this {
    return this.assert({ description, evidence: 'measured', negativeControl: true, configId, ...expectation });
  }

  private assert(assertion: Omit<Assertion, 'id'>): this {
    const id = `fault-${this.number}.${this.assertions.length + 1}`;
    this.assertions.push({ id, topic: `Fault ${this.number}: ${this.title}`, ...assertion });
    return this;
  }
}
