// Which functions are known to read no table.

/** A function that a name may stand for. Overloads are not resolved, so every one of them must pass. */
export interface Routine {
  readonly schema: string;
  readonly name: string;
  readonly origin: 'built-in' | 'extension' | 'user';
  readonly volatility: 'i' | 's' | 'v';
  readonly isCompiledOperator: boolean;
}

/** Built-ins that are not IMMUTABLE, because they follow the clock, a setting or chance. */
const HARMLESS = new Set(
  `age array_sample array_shuffle array_to_json array_to_string clock_timestamp concat concat_ws convert convert_from
  convert_to current_database current_schema current_schemas current_setting current_user date date_add date_part
  date_subtract date_trunc enum_first enum_last enum_range extract format gen_random_uuid generate_series json_agg
  json_agg_strict json_build_array json_build_object json_object_agg json_populate_record json_populate_recordset
  json_to_record json_to_recordset json_to_tsvector jsonb_agg jsonb_agg_strict jsonb_build_array jsonb_build_object
  jsonb_object_agg jsonb_path_exists_tz jsonb_path_match_tz jsonb_path_query_tz jsonb_populate_record
  jsonb_populate_recordset jsonb_to_record jsonb_to_recordset jsonb_to_tsvector length make_timestamptz money name now numeric
  overlaps pg_sleep pg_typeof phraseto_tsquery plainto_tsquery quote_literal quote_nullable random row_to_json session_user
  set_config statement_timestamp text time timestamp timestamptz timetz timezone to_char to_date to_json to_jsonb to_number
  to_timestamp to_tsquery to_tsvector transaction_timestamp ts_headline uuidv4 uuidv7 version websearch_to_tsquery`.split(
    /\s+/,
  ),
);

/** A user's IMMUTABLE proves nothing: it is the usual way to get a function that reads a table into an index. */
export function readsNoTable(routine: Routine, declared: ReadonlySet<string>): boolean {
  const { schema, name, origin, volatility } = routine;
  if (declared.has(name) || declared.has(`${schema}.${name}`)) return true;
  if (origin === 'built-in') return HARMLESS.has(name) || (volatility === 'i' && !name.startsWith('pg_'));
  return origin === 'extension' && (volatility === 'i' || (volatility === 's' && routine.isCompiledOperator));
}

/** Common built-ins, after which a session's role and search path need not be asked for again. */
const PLAIN = new Set('array_agg avg coalesce count lower max min row_number string_agg sum unnest upper'.split(' '));

export function isPlainFunction(name: string): boolean {
  return PLAIN.has(name) || (HARMLESS.has(name) && name !== 'set_config');
}
