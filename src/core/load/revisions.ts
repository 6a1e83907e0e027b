import type { DefinitionCore } from '../core.js';
import { andThen, type Maybe, toMaybe } from '../maybe.js';
import { canonical, Unencodable } from '../model/canonical.js';
import type { Dependency } from '../model/entry.js';
import { SafehitError } from '../model/errors.js';
import { MAX_KEY_LENGTH, type Parts } from '../model/part.js';

/** Asks the authority, and returns its answer as canonical text; `undefined` if the definition has no `revisions`. */
export function askRevisions(core: DefinitionCore, parts: Parts, context: unknown): Maybe<string | undefined> {
  const { revisions, schema } = core.contract;
  if (revisions === undefined) return undefined;
  return andThen(toMaybe(revisions(schema.args(parts), context)), (answer) => {
    try {
      // A forgotten `return` would otherwise match itself for ever.
      if (answer === undefined) throw new Unencodable('is undefined; return null for a resource that does not exist');
      return canonical(answer, MAX_KEY_LENGTH);
    } catch (error) {
      if (!(error instanceof Unencodable)) throw error;
      throw new SafehitError('SAFEHIT_INVALID_RESULT', `${schema.name}: the result of revisions ${error.message}.`);
    }
  });
}

/** Whether the authority still says, of every nested read, what it said then. */
export function dependenciesHold(
  definitions: ReadonlyMap<string, DefinitionCore>,
  dependencies: readonly Dependency[],
  context: unknown,
): Maybe<boolean> {
  if (dependencies.length === 0) return true;
  const answers: Maybe<boolean>[] = [];
  let failure: { error: unknown } | undefined;
  for (const { definition, identity, revisions } of dependencies) {
    const core = definitions.get(definition);
    const parts = core?.contract.schema.partsOf(identity);
    try {
      const known = core !== undefined && parts !== undefined;
      answers.push(known && andThen(askRevisions(core, parts, context), (current) => current === revisions));
    } catch (error) {
      failure = { error };
      break;
    }
  }
  const conclude = (settled: Maybe<boolean>[]): boolean => {
    if (failure !== undefined) throw failure.error;
    return settled.every(Boolean);
  };
  return answers.some((answer) => answer instanceof Promise) ? Promise.all(answers).then(conclude) : conclude(answers);
}
