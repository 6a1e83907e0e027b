import { checkOptionNames } from './model/check.js';
import { SafehitError } from './model/errors.js';
import { type Part, type Parts, wideText } from './model/part.js';
import { isScopeId, SCOPE_ID_RULE, type Schema } from './model/schema.js';
import { checkTags, impliedTag, MAX_TAGS_PER_INVALIDATION, shapeTag } from './model/tags.js';
import { invalidOption } from './model/units.js';
import type { InvalidationTarget } from './options/definition-options.js';

/** The tags that a definition's entries have without asking, as text. None of them depends on the version. */
export class ImpliedTags {
  /** Whether `own` can be anything but empty. */
  readonly hasOwn: boolean;
  private readonly shape: string;
  /** Indexes of the resource's fields, by name, so that the order in `key` does not matter. */
  private readonly resourceFields: readonly number[];
  private readonly requiredFields: readonly number[];

  constructor(private readonly schema: Schema) {
    const { fields } = schema;
    this.resourceFields = fields
      .flatMap((field, index) => (field.resource ? [index] : []))
      .sort((a, b) => (fields[a].name < fields[b].name ? -1 : 1));
    this.requiredFields = this.resourceFields.filter((index) => !fields[index].optional);
    const shape = this.resourceFields.map((i) => [
      fields[i].name,
      fields[i].optional,
      fields[i].normalize !== undefined,
    ]);
    this.shape = shapeTag(schema.name, JSON.stringify(shape));
    this.hasOwn = schema.scope === 'principal' || this.requiredFields.length < this.resourceFields.length;
  }

  /** What all entries of one tenant have in common. */
  partition(tenant: Part): string[] {
    const tags = [impliedTag('definition', [this.schema.name]), this.shape];
    if (tenant !== undefined) tags.push(impliedTag('tenant', [wideText(tenant)]), this.definitionIn(tenant));
    return tags;
  }

  resource(parts: Parts): string {
    return this.resourceBy(this.resourceFields, parts);
  }

  /** The principal's tag; and the resource without its optional fields, for an invalidation that leaves them out. */
  own(parts: Parts): string[] {
    const tags: string[] = [];
    if (this.schema.scope === 'principal') tags.push(impliedTag('principal', [wideText(parts[0]), wideText(parts[1])]));
    if (this.requiredFields.length < this.resourceFields.length) tags.push(this.resourceBy(this.requiredFields, parts));
    return tags;
  }

  toInvalidate(parts: Parts): string[] {
    const complete = this.resourceFields.every((index) => parts[index] !== undefined);
    return [this.resourceBy(complete ? this.resourceFields : this.requiredFields, parts), this.shape];
  }

  toInvalidateAll(target: { tenant?: unknown } | undefined): string[] {
    const { name, scope } = this.schema;
    if (target === undefined) return [impliedTag('definition', [name])];
    checkOptionNames(target, ['tenant'], `${name}.invalidateAll`);
    if (scope === 'public') throw new SafehitError('SAFEHIT_INVALID_KEY', `${name} is public and has no tenant.`);
    return [this.definitionIn(scopeText(target.tenant, `${name}.invalidateAll: tenant`)), this.shape];
  }

  private definitionIn(tenant: Part): string {
    return impliedTag('definition', [this.schema.name, wideText(tenant)]);
  }

  private resourceBy(indexes: readonly number[], parts: Parts): string {
    return impliedTag('resource', [this.schema.name, ...indexes.map((index) => wideText(parts[index]))]);
  }
}

/** The tags behind `cache.invalidate(target)`. A field that is present but `undefined` is a mistake, not a wildcard. */
export function targetTags(target: InvalidationTarget): readonly string[] {
  checkOptionNames(target, ['tags', 'tenant', 'principal'], 'invalidate');
  const scoped = 'tenant' in target || 'principal' in target;
  if (!scoped && !('tags' in target)) throw invalidOption('invalidate: tags or tenant', 'given');
  const tags = scoped && !('tags' in target) ? [] : target.tags;
  checkTags(tags, MAX_TAGS_PER_INVALIDATION, 'invalidate');
  if (!scoped) return tags;
  const names = [scopeText(target.tenant, 'invalidate: tenant')];
  if (!('principal' in target)) return [...tags, impliedTag('tenant', names)];
  return [...tags, impliedTag('principal', [...names, scopeText(target.principal, 'invalidate: principal')])];
}

function scopeText(id: unknown, where: string): string {
  if (isScopeId(id)) return wideText(id);
  throw new SafehitError('SAFEHIT_INVALID_KEY', `${where} ${SCOPE_ID_RULE}.`);
}
