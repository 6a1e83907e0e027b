import { type DefinitionBehaviour, DefinitionHandle, SCOPE_FIELDS } from '../../core/port.js';
import { type Cache, type Definition, SafehitError, type Scope, type ScopeId } from '../../index.js';

/** Who is asking, as far as the scope tells callers apart. */
export type ScopeArgs<S extends Scope> = {
  public: Record<never, never>;
  tenant: { tenant: ScopeId };
  principal: { tenant: ScopeId; principal: ScopeId };
}[S];

/** `ScopeArgs` of any scope. */
export type Who = { readonly tenant?: ScopeId; readonly principal?: ScopeId };

/** A request is too long for a key, so its digest stands in for it and the request itself travels as context. */
export type RequestArgs = Who & { readonly request: string };

/** Defines values keyed by `RequestArgs`, for a scope that is known only at run time. */
export function declare<V, C>(
  cache: Cache,
  options: { name: string; version: number; scope: Scope } & DefinitionBehaviour<RequestArgs, V, C>,
): Definition<RequestArgs, V, C> {
  const define = cache.define as (options: unknown) => Definition<RequestArgs, V, C>;
  return define({ ...options, key: ['request'] });
}

/** A checked copy of `who`, for a definition made by `declare`. */
export function checkWho(definition: unknown, who: unknown): Who {
  const { schema } = new DefinitionHandle(definition, 'scope').contract;
  const fields = SCOPE_FIELDS[schema.scope];
  // A field that the scope ignores, such as a principal under `scope: 'tenant'`, would look like isolation and be none.
  if (typeof who !== 'object' || who === null || Object.keys(who).some((name) => !fields.includes(name))) {
    const shape = fields.length === 0 ? 'no fields' : `{ ${fields.join(', ')} } and no other field`;
    throw new SafehitError('SAFEHIT_INVALID_KEY', `${schema.name}: the scope '${schema.scope}' takes ${shape}.`);
  }
  const copy = Object.freeze({ ...who });
  schema.check(schema.read({ ...copy, request: '' }));
  return copy;
}
