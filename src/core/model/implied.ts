import { checkOptionNames } from './check.js';
import { SafehitError } from './errors.js';
import { type Part, type Parts, wideText } from './part.js';
import { isScopeId, SCOPE_ID_RULE, type Schema, type ScopeId } from './schema.js';
import { checkTags, EVERYTHING, impliedTag, MAX_TAGS_PER_INVALIDATION, shapeTag } from './tags.js';
import { invalidOption } from './units.js';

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
    const tags = [impliedTag('definition', [this.schema.name]), this.shape, EVERYTHING];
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

  all(parts: Parts): string[] {
    return [
      this.resource(parts),
      ...this.own(parts),
      ...this.partition(this.schema.scopeLength ? parts[0] : undefined),
    ];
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

/** What `cache.invalidate` takes: tags, which reach into every tenant; or a tenant; or one of its principals. */
export type InvalidationTarget =
  | { tags: readonly string[]; tenant?: never; principal?: never }
  | { tenant: ScopeId; principal?: ScopeId; tags?: never };

/** The tags behind `cache.invalidate(target)`. A field that is present but `undefined` is a mistake, not a wildcard. */
export function targetTags(target: InvalidationTarget): readonly string[] {
  checkOptionNames(target, ['tags', 'tenant', 'principal'], 'invalidate');
  const scoped = 'tenant' in target || 'principal' in target;
  if (!scoped && !('tags' in target)) throw invalidOption('invalidate: tags or tenant', 'given');
  const { tags, tenant, principal } = target;
  if (!scoped) {
    checkTags(tags, MAX_TAGS_PER_INVALIDATION, 'invalidate');
    return tags;
  }
  if ('tags' in target) {
    const cure = 'For tags within one tenant, put the tenant in the tags. To drop both, make two calls';
    throw invalidOption('invalidate: tags and tenant', `given apart, since tags reach into every tenant. ${cure}`);
  }
  const names = [scopeText(tenant, 'invalidate: tenant')];
  if (!('principal' in (target as object))) return [impliedTag('tenant', names)];
  return [impliedTag('principal', [...names, scopeText(principal, 'invalidate: principal')])];
}

function scopeText(id: unknown, where: string): string {
  if (isScopeId(id)) return wideText(id);
  throw new SafehitError('SAFEHIT_INVALID_KEY', `${where} ${SCOPE_ID_RULE}.`);
}
