import { Batch, matchRows } from './batch.js';
import type { Clock } from './clock.js';
import { andThen, type Maybe, toMaybe } from './maybe.js';
import { canonical, Unencodable } from './model/canonical.js';
import type { Dependency } from './model/entry.js';
import { SafehitError } from './model/errors.js';
import { MAX_KEY_LENGTH, type Parts } from './model/part.js';
import type { Contract } from './options/contract.js';

interface Question {
  readonly parts: Parts;
  readonly context: unknown;
  resolve(answer: unknown): void;
}

export function callbackOverdue({ schema, loadTimeout }: Contract, callback: string): SafehitError {
  const message = `${schema.name}: ${callback} did not answer within the loadTimeout of ${loadTimeout} ms.`;
  return new SafehitError('SAFEHIT_TIMEOUT', message);
}

/** One definition's way to ask which revisions are current. */
export class Authority {
  readonly exists: boolean;
  private readonly batch: Batch<Question> | undefined;

  constructor(
    readonly contract: Contract,
    clock: Clock,
  ) {
    this.exists = contract.revisions !== undefined || contract.revisionsMany !== undefined;
    this.batch = contract.revisionsMany && new Batch(clock, (questions) => this.askTogether(questions));
  }

  /** The answer as canonical text; `undefined` if the definition has no authority. `alone` waits for no other question. */
  ask(parts: Parts, context: unknown, alone = false): Maybe<string | undefined> {
    const { revisions, schema } = this.contract;
    const { batch } = this;
    if (revisions !== undefined && (alone || batch === undefined))
      return this.spell(revisions(schema.frozenArgs(parts), context));
    if (batch === undefined) return undefined;
    return this.spell(
      new Promise((resolve) => batch.add(schema.scopeText(parts), context, { parts, context, resolve })),
    );
  }

  /** What a callback answered, as canonical text. */
  spell(answer: unknown): Maybe<string> {
    return andThen(toMaybe(answer), (revisions) => {
      try {
        // A forgotten `return` would otherwise match itself for ever.
        if (revisions === undefined)
          throw new Unencodable('is undefined; return null for a resource that does not exist');
        return canonical(revisions, MAX_KEY_LENGTH);
      } catch (error) {
        if (!(error instanceof Unencodable)) throw error;
        const message = `${this.contract.schema.name}: the result of revisions ${error.message}.`;
        throw new SafehitError('SAFEHIT_INVALID_RESULT', message);
      }
    });
  }

  private askTogether(questions: readonly Question[]): void {
    const { revisions, revisionsMany, schema } = this.contract;
    const { context } = questions[0];
    const keys = questions.map(({ parts }) => parts);
    const answers = (async () => {
      const argsList = keys.map((parts) => schema.args(parts));
      if (revisions !== undefined && keys.length === 1) return [await revisions(argsList[0], context)];
      return matchRows(schema, 'revisionsMany', keys, await revisionsMany?.(argsList, context));
    })();
    for (const [index, question] of questions.entries()) question.resolve(answers.then((all) => all[index]));
  }
}

/** Finds the authority behind a dependency, which an entry from another process gives by name. */
export class Authorities {
  private readonly byName = new Map<string, Authority>();
  private readonly byDependency = new WeakMap<Dependency, Authority>();

  /** Only the first definition of a name shares its values, so only it can be meant. */
  register(authority: Authority): void {
    const { name } = authority.contract.schema;
    if (authority.exists) this.byName.set(name, authority);
  }

  dependency(authority: Authority, parts: Parts, revisions: string): Dependency {
    const { schema } = authority.contract;
    const dependency = { definition: schema.name, identity: schema.identity(parts), revisions };
    if (this.byName.get(schema.name) !== authority) this.byDependency.set(dependency, authority);
    return dependency;
  }

  withoutContext(dependency: Dependency): Dependency {
    const contextless = { ...dependency, contextless: true } as const;
    const authority = this.byDependency.get(dependency);
    if (authority !== undefined) this.byDependency.set(contextless, authority);
    return contextless;
  }

  /** Whether each authority still says what it said then. */
  confirm(dependencies: readonly Dependency[], context: unknown, alone = false): Maybe<boolean> {
    const answers = dependencies.map((dependency): Maybe<boolean> => {
      const authority = this.byDependency.get(dependency) ?? this.byName.get(dependency.definition);
      const parts = authority?.contract.schema.partsOf(dependency.identity);
      if (authority === undefined || parts === undefined) return false;
      try {
        const answer = authority.ask(parts, dependency.contextless ? undefined : context, alone);
        return andThen(answer, (current) => current === dependency.revisions);
      } catch (error) {
        return Promise.reject(error);
      }
    });
    if (!answers.some((answer) => answer instanceof Promise)) return answers.every(Boolean);
    return Promise.all(answers).then((all) => all.every(Boolean));
  }
}
