// How tables, columns and values are spelt as tags. Triggers and readers must agree letter for letter, so both are here.
import { isStorable } from '../connection.js';
import { digest, digestSql } from '../trigger-parts.js';

/** Types within a family are equal exactly when their canonical texts are. */
export type Family = 'integer' | 'uuid' | 'text';

export const TAG_PREFIX = 'pg:';
/** Every tracked value and every plan has it. */
export const SCHEMA_TAG = `${TAG_PREFIX}schema`;
/** After a table's tag: the tag of a write that is too large to list. Whoever holds a row's tag holds this one too. */
export const WIDE = ':*';

const FAMILIES: Readonly<Record<string, Family>> = {
  int2: 'integer',
  int4: 'integer',
  int8: 'integer',
  uuid: 'uuid',
  text: 'text',
  varchar: 'text',
};

/** `type` is a name in `pg_catalog`. */
export function familyOfType(type: string): Family | undefined {
  return Object.hasOwn(FAMILIES, type) ? FAMILIES[type] : undefined;
}

/** SQL for the family of the `pg_attribute` row `a`, or null. A virtual generated column is null in triggers. */
export const FAMILY_SQL = `CASE WHEN a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated <> 'v'
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic)
  THEN CASE a.atttypid ${Object.entries(FAMILIES)
    .map(([type, family]) => `WHEN 'pg_catalog.${type}'::regtype THEN '${family}'`)
    .join(' ')} END END`;

/** Text is hashed, since it may be long or secret, and tags reach the outbox and CDNs. */
export function valueTag(table: string, column: string, family: Family, value: string): string {
  return `${table}:${column}=${family === 'text' ? digest(value) : value}`;
}

/** A trigger's half of `valueTag`, as templates for `format` with the column. */
export const VALUE_SQL = { text: digestSql('%s::text'), other: '%s::text' };

/** PostgreSQL's text for the value that it makes of a parameter, or `undefined` unless that is certain. */
export function canonicalText(value: unknown, family: Family): string | undefined {
  if (typeof value !== 'string' && typeof value !== 'number' && typeof value !== 'bigint') return undefined;
  const text = String(value);
  if (family === 'integer') return /^[+-]?\d{1,30}$/.test(text) ? String(BigInt(text)) : undefined;
  if (family === 'uuid') return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text) ? text.toLowerCase() : undefined;
  return isStorable(text) ? text : undefined;
}
