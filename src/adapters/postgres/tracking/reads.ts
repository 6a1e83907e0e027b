// Gives a load the tags of each statement that it runs, or the reason why its value cannot be stored.
import type { OriginRead, TrackedCache } from '../../../core/port.js';
import type { Rules } from './catalog.js';
import { isPlainFunction } from './functions.js';
import { type Plan, planOf, tagsOf } from './plan.js';
import { Recent } from './recent.js';
import type { SchemaWatch } from './schema-watch.js';
import type { Session } from './session.js';
import { examine, type Statement, type Uses } from './statement.js';

/** One statement that loads have run. It holds no parameter or constant. */
export interface TrackedStatement {
  readonly definitions: string[];
  readonly statement: string;
  readonly dependencies: (
    | { readonly table: string; readonly by: 'equality' | 'join'; readonly column: string }
    | { readonly table: string; readonly by: 'table'; readonly reason: string }
  )[];
  /** Why its values are not stored, if they are not. */
  readonly untracked?: string;
}

interface Planned {
  readonly text: string;
  readonly plan: Plan;
  readonly generation: number;
  readonly definitions: Set<string>;
}

/** About 4,000 short statements, or 8 million characters of long ones. */
const BUDGET = 2 ** 23;
const VALUE_WEIGHT = 2048;

export class Reads {
  private readonly statements = new Recent<Statement>(BUDGET, VALUE_WEIGHT);
  private readonly plans = new Recent<Planned>(BUDGET, VALUE_WEIGHT);

  constructor(
    private readonly cache: TrackedCache,
    private readonly schema: SchemaWatch,
    private readonly rules: Rules,
  ) {}

  isInert(text: string): boolean {
    return this.examine(text).calls?.every(isPlainFunction) ?? false;
  }

  /** Runs the statement with `send`, in the session's turn. Only the statement's own failure rejects. */
  async run<T>(read: OriginRead, session: Session, text: string, values: unknown, send: () => Promise<T>): Promise<T> {
    const statement = this.examine(text);
    const parameters = Array.isArray(values) ? values.map((value) => (Array.isArray(value) ? [...value] : value)) : [];
    let tracking: (() => Promise<void>) | undefined;
    try {
      const identity = statement.kind === 'read' ? (session.knownIdentity() ?? (await session.identify())) : undefined;
      const { inTransaction } = session;
      if (!inTransaction) session.generation = this.schema.generation;
      if (inTransaction && !read.isSameLoad(session.owner)) {
        read.refuse('it reads in a transaction that it did not begin, whose rows may never be committed.');
      } else if (!this.cache.owns(read)) read.refuse('it reads through a pool that tracks for another cache.');
      else if (statement.kind === 'other') read.refuse(`${statement.obstacle}.`);
      else if (statement.kind === 'read' && identity !== undefined) {
        if (statement.obstacle !== undefined) read.refuse(`${statement.obstacle}.`);
        else if (!identity.isStandard) {
          read.refuse('tracking needs standard_conforming_strings on and the client_encoding UTF8.');
        } else if (identity.isReplica && read.lagMs === 0) {
          read.refuse('it reads from a replica, which may lack a write. Give the definition an originLag.');
        } else tracking = () => this.track(read, session, identity.key, text, statement, parameters);
      }
    } catch {
      read.refuse();
    }

    let result: T;
    try {
      result = await send();
    } catch (error) {
      // A loader that catches this has learnt something, and no tag says when that changes.
      read.fail();
      throw error;
    }
    await tracking?.().catch((error: { code?: string }) =>
      read.refuse(`what it read could not be looked up (${error.code ?? 'the connection failed'}).`),
    );
    return result;
  }

  describe(): TrackedStatement[] {
    return Array.from(this.plans.values(), ({ text, plan, definitions }) => ({
      definitions: [...definitions],
      statement: this.rules.parser.normalizeSync(text),
      dependencies: ('obstacle' in plan ? [] : plan.dependencies).map((one) => {
        const table = `${one.table.schema}.${one.table.name}`;
        return one.by === 'table'
          ? { table, by: one.by, reason: one.reason }
          : { table, by: one.by, column: one.column };
      }),
      ...('obstacle' in plan && { untracked: plan.obstacle }),
    }));
  }

  private examine(text: string): Statement {
    return this.statements.get(text) ?? this.statements.set(text, examine(this.rules.parser, text));
  }

  private async track(
    read: OriginRead,
    session: Session,
    identity: string,
    text: string,
    uses: Uses,
    parameters: readonly unknown[],
  ): Promise<void> {
    const { ask, inTransaction, generation } = session;
    const key = identity + text;
    let planned = this.plans.get(key);
    if (planned?.generation !== generation) {
      const plan = await session.aside(() => planOf(text, uses, ask, inTransaction, this.rules));
      planned = this.plans.set(key, { text, plan, generation, definitions: planned?.definitions ?? new Set() });
    }
    const { plan, definitions } = planned;
    definitions.add(read.definition);
    if ('obstacle' in plan) read.refuse(`${plan.obstacle}.`);
    else read.addTags(await tagsOf(plan.dependencies, parameters, ask, inTransaction));
  }
}
