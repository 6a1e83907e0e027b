import { createHash } from 'node:crypto';
import pg from 'pg';
import { checkOptionNames, invalidOption } from '../../core/port.js';
import { isStorable } from './connection.js';
import { USABLE_TAG } from './schema.js';

export interface TriggerOptions {
  /** As you would write it in SQL: `documents`, `app.documents` or `"Document"`. */
  table: string;
  /** Templates in which `{column}` stands for that column as text. `{{` and `}}` are braces. */
  tags: readonly string[];
  /** The cache's namespace. Default `'default'`. */
  namespace?: string;
}

type Part = { text: string } | { column: string };

export function parseTemplate(template: unknown): Part[] {
  const refusal = invalidOption('trigger: each of tags', "a template such as 'document:{id}', with balanced braces");
  if (typeof template !== 'string' || template === '' || !isStorable(template)) throw refusal;
  return Array.from(template.matchAll(/\{\{|\}\}|\{([^{}]+)\}|[^{}]+|[{}]/g), ([token, column]) => {
    if (token === '{' || token === '}') throw refusal;
    if (column !== undefined) return { column };
    return { text: token === '{{' || token === '}}' ? token[0] : token };
  });
}

function digest(content: unknown): string {
  return createHash('sha256').update(JSON.stringify(content)).digest('hex').slice(0, 16);
}

/**
 * SQL for a migration. It makes every INSERT, UPDATE, DELETE and TRUNCATE on a table record the tags of the rows, old
 * and new. A tag with a null column is left out. Running it again replaces the table's tags for that namespace.
 *
 * @example
 * await pool.query(triggerSql({ table: 'documents', tags: ['document:{id}', 'library:{tenant}'] }));
 */
export function triggerSql(options: TriggerOptions): string {
  checkOptionNames(options, ['table', 'tags', 'namespace'], 'trigger');
  const { table, tags, namespace = 'default' } = options;
  for (const [name, text] of Object.entries({ table, namespace })) {
    if (typeof text !== 'string' || text === '' || !isStorable(text)) throw invalidOption(`trigger: ${name}`, 'a name');
  }
  if (!Array.isArray(tags) || tags.length === 0) throw invalidOption('trigger: tags', 'an array of templates');

  const { escapeLiteral: literal, escapeIdentifier: identifier } = pg;
  const templates = tags.map(parseTemplate);
  // Under a column's own collation, DISTINCT could take two tags that differ in case for one.
  const tagsOf = (row: string): string => {
    const spell = (part: Part): string =>
      'text' in part ? literal(part.text) : `${row}.${identifier(part.column)}::text COLLATE "C"`;
    return `ARRAY[${templates.map((parts) => parts.map(spell).join(' || ')).join(', ')}]`;
  };
  const recordFrom = (source: string): string =>
    `safehit.invalidate(ARRAY(SELECT DISTINCT tag FROM ${source} WHERE ${USABLE_TAG}), ${literal(namespace)})`;
  const allRows = `(SELECT unnest(${tagsOf('t')}) AS tag FROM safehit_table t) derived`;
  /** SQL for the text of a statement in which `safehit_table` stands for `relation`. */
  const onTable = (statement: string, relation: string): string =>
    `'WITH safehit_table AS NOT MATERIALIZED (TABLE ' || ${relation}::regclass || ') ' || ${literal(statement)}`;

  // Row triggers, unlike statement triggers, also fire for a write that names a partition directly.
  const body = `
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
      RAISE feature_not_supported USING
        MESSAGE = 'safehit: at this isolation level TRUNCATE removes rows whose tags it cannot see',
        HINT = 'Use DELETE, or READ COMMITTED.';
    END IF;
    EXECUTE ${onTable(`SELECT ${recordFrom(allRows)}`, 'TG_RELID')};
  ELSE
    PERFORM ${recordFrom(`unnest(CASE WHEN TG_OP <> 'INSERT' THEN ${tagsOf('OLD')} END || CASE WHEN TG_OP <> 'DELETE' THEN ${tagsOf('NEW')} END) tag`)};
  END IF;
  RETURN NULL;
END`;
  const routine = `safehit.tags_${digest(body)}`;
  const trigger = `safehit_${digest(namespace)}`;
  const attach = (name: string, when: string, level: string): string =>
    `EXECUTE format('CREATE OR REPLACE TRIGGER ${name} ${when} ON %s FOR EACH ${level} EXECUTE FUNCTION ${routine}()', relation);`;
  const block = `
DECLARE
  relation regclass := ${literal(table)};
BEGIN
  PERFORM pg_advisory_xact_lock(hashtextextended('safehit schema', 0));
  -- A misspelt column fails here, not in the table's next write.
  EXECUTE ${onTable(`SELECT FROM ${allRows} LIMIT 0`, 'relation')};
  -- With row_security off, a TRUNCATE fails if a policy would hide some of its rows from this function.
  CREATE OR REPLACE FUNCTION ${routine}() RETURNS trigger
  LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET row_security = off AS ${dollarQuoted(body)};
  REVOKE EXECUTE ON FUNCTION ${routine}() FROM PUBLIC;
  ${attach(trigger, 'AFTER INSERT OR UPDATE OR DELETE', 'ROW')}
  FOR relation IN SELECT relation UNION SELECT relid FROM pg_partition_tree(relation) LOOP
    ${attach(`${trigger}_truncate`, 'BEFORE TRUNCATE', 'STATEMENT')}
  END LOOP;
END`;
  return `DO ${dollarQuoted(block)};\n`;
}

/** The delimiter is a hash of the text, so the text cannot contain it. */
function dollarQuoted(text: string): string {
  const delimiter = `$q${digest(text)}$`;
  return `${delimiter}${text}\n${delimiter}`;
}
