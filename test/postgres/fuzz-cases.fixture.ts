// Random schemas, queries and writes. Values come from a small range, so that rows meet often.
import { createHash } from 'node:crypto';

export interface Query {
  text: string;
  values: unknown[];
}

export interface Case {
  schema: string[];
  queries: Query[];
  writes: string[];
}

const TABLES = ['t0', 't1', 't2', 't3'];
const COLUMNS = ['id', 'a', 'b'];
const RANGE = 7;

export function caseFor(seed: number, size: { queries: number; writes: number }): Case {
  let draws = 0;
  const below = (n: number) => createHash('sha256').update(`${seed} ${draws++}`).digest().readUInt32BE() % n;
  const pick = <T>(choices: readonly T[]) => choices[below(choices.length)];
  const either = (...choices: (() => string)[]) => pick(choices)();
  const cell = () => (below(10) === 0 ? 'NULL' : String(below(RANGE)));
  const row = (id = below(RANGE + 2)) => `(${id}, ${cell()}, ${cell()}, 's${below(3)}', ${below(1000)})`;

  const schema = TABLES.flatMap((table) => {
    const columns = `(id int PRIMARY KEY, a ${pick(['int', 'bigint'])}, b ${pick(['int', 'smallint'])}, s ${pick(['text', 'varchar(9)'])}, v int)`;
    const halves = [0, 1].map(
      (n) => `CREATE TABLE ${table}_${n} PARTITION OF ${table} FOR VALUES WITH (MODULUS 2, REMAINDER ${n})`,
    );
    return [
      ...(below(6) === 0
        ? [`CREATE TABLE ${table} ${columns} PARTITION BY HASH (id)`, ...halves]
        : [`CREATE TABLE ${table} ${columns}`]),
      ...['a', 'b', 's'].filter(() => below(5) > 0).map((column) => `CREATE INDEX ON ${table} (${column})`),
      `INSERT INTO ${table} VALUES ${Array.from({ length: RANGE - 1 }, (_, id) => row(id))}`,
      ...(below(2) ? [`ANALYZE ${table}`] : []),
    ];
  });

  const relations = [...TABLES];
  let aliases = 0;
  let values: unknown[] | undefined;
  const given = (value: unknown, literal: string) => (values && below(3) ? `$${values.push(value)}` : literal);
  const number = (n = below(RANGE)) => given(below(2) ? n : `0${n}`, String(n));
  const of = (alias: string) => `${alias}.${pick(COLUMNS)}`;
  const equality = (alias: string) =>
    either(
      () => `${of(alias)} = ${number()}`,
      () => `${of(alias)} = ${number()}`,
      () => `${of(alias)} IN (${number()}, ${number()})`,
      (list = [below(RANGE), below(RANGE)]) => `${of(alias)} = ANY (${given(list, `'{${list}}'`)})`,
      (text = `s${below(3)}`) => `${alias}.s = ${given(text, `'${text}'`)}`,
    );
  const condition = (alias: string, depth: number): string =>
    below(3) > 0 || depth === 0
      ? equality(alias)
      : either(
          () => `(${equality(alias)} OR ${equality(alias)})`,
          () => `${equality(alias)} AND ${condition(alias, depth - 1)}`,
          () => `NOT (${equality(alias)})`,
          () => `coalesce(${of(alias)}, 0) = ${number()}`,
          (x = `x${aliases++}`) =>
            `${equality(alias)} AND ${pick(['', 'NOT'])} EXISTS (SELECT FROM ${source(depth - 1)} ${x} WHERE ${of(x)} = ${of(alias)})`,
          (x = `x${aliases++}`) =>
            `${of(alias)} ${pick(['', 'NOT'])} IN (SELECT ${of(x)} FROM ${source(depth - 1)} ${x} WHERE ${equality(x)})`,
          (x = `x${aliases++}`) =>
            `${of(alias)} = (SELECT max(${of(x)}) FROM ${source(depth - 1)} ${x} WHERE ${equality(x)})`,
        );
  /** Everything that is selected from has the tables' five columns, and every order is total. */
  const source = (depth: number): string => (depth === 0 || below(3) > 0 ? pick(relations) : `(${select(depth - 1)})`);
  const select = (depth: number): string => {
    const [x, y, z] = [0, 1, 2].map(() => `x${aliases++}`);
    const where = (alias = x) => (below(5) ? `WHERE ${condition(alias, depth)}` : '');
    const join = (to: string, from: string) =>
      `${pick(['', '', 'LEFT', 'LEFT', 'RIGHT', 'FULL'])} JOIN ${source(depth)} ${to} ON ${below(8) ? `${of(to)} = ${of(from)}` : `${to}.s = ${from}.s`} ${below(4) ? '' : `AND ${equality(pick([to, from]))}`}`;
    const mixed = (...all: string[]) =>
      `SELECT ${COLUMNS.map((column) => `${of(pick(all))} AS ${column}`)}, ${pick(all)}.s, ${all.map((one) => `coalesce(${one}.v, -1)`).join(' + ')} AS v`;
    const from = () => `FROM ${source(depth)} ${x}`;
    return either(
      () => `SELECT * ${from()} ${where()}`,
      () => `${mixed(x, y)} ${from()} ${join(y, x)} ${where()}`,
      () => `${mixed(x, y)} ${from()} ${join(y, x)} ${where(pick([x, y]))}`,
      () => `${mixed(x, y, z)} ${from()} ${join(y, x)} ${join(z, pick([x, y]))} ${where(pick([x, y, z]))}`,
      () =>
        `${mixed(x, y)} ${from()} LEFT JOIN (SELECT * FROM ${source(depth)} ${z} WHERE ${equality(z)}) ${y} ON ${of(y)} = ${of(x)}`,
      () =>
        `${mixed(x, y)} ${from()} ${pick(['', 'LEFT'])} JOIN LATERAL (SELECT * FROM ${source(depth)} ${z} WHERE ${of(z)} = ${of(x)} ORDER BY 5, 1, 2, 3, 4 LIMIT 2) ${y} ON true ${where(pick([x, x, y]))}`,
      () =>
        `SELECT id, a, b, s, (SELECT sum(v)::int FROM ${source(depth)} ${y} WHERE ${of(y)} = ${of(x)}) AS v ${from()} ${where()}`,
      () => `SELECT * ${from()} ${where()} ORDER BY 5, 1, 2, 3, 4 LIMIT 3`,
      () =>
        `SELECT min(id) AS id, a, max(b) AS b, min(s) AS s, sum(v)::int AS v ${from()} ${where()} GROUP BY ${pick(['a', 'ROLLUP (a)'])}`,
      () => `SELECT id, a, b, s, (sum(v) OVER (PARTITION BY ${of(x)}))::int AS v ${from()} ${where()}`,
      () => `SELECT DISTINCT ON (a) * ${from()} ${where()} ORDER BY a, 5, 1, 3, 4`,
      () =>
        `SELECT * ${from()} ${where()} ${pick(['UNION ALL', 'UNION ALL', 'UNION', 'EXCEPT'])} SELECT * FROM ${source(depth)} ${y} ${where(y)}`,
      () =>
        `WITH ${z} AS ${pick(['', 'MATERIALIZED'])} (SELECT * ${from()} ${where()}) ${mixed(y, z)} FROM ${z} ${join(y, z)}`,
      (table = pick(TABLES)) =>
        `WITH RECURSIVE ${z} AS (SELECT * FROM ${table} ${x} ${where()} UNION SELECT ${y}.* FROM ${z} JOIN ${table} ${y} ON ${of(y)} = ${of(z)}) TABLE ${z}`,
    );
  };

  for (const view of ['v0', 'v1']) {
    schema.push(`CREATE VIEW ${view} ${below(4) ? '' : 'WITH (security_barrier)'} AS ${select(0)}`);
    relations.push(view);
  }
  if (below(2)) {
    const policy = pick(['v % 3 > 0', 'a IN (SELECT b FROM t0)', 'EXISTS (SELECT FROM t1 WHERE t1.id = t3.a)']);
    schema.push('ALTER TABLE t3 ENABLE ROW LEVEL SECURITY', `CREATE POLICY some_rows ON t3 USING (${policy})`);
  }

  const queries = Array.from({ length: size.queries }, () => {
    values = [];
    return { text: select(below(3)), values };
  });
  values = undefined;
  const write = (table = pick(TABLES)): string =>
    either(
      () => `UPDATE ${table} SET v = ${below(1000)} WHERE id = ${below(RANGE)}`,
      () => `UPDATE ${table} SET ${pick(['a', 'b'])} = ${cell()} WHERE id = ${below(RANGE)}`,
      () => `UPDATE ${table} SET ${pick(['a', 'b'])} = ${cell()}, s = 's${below(3)}' WHERE ${equality(table)}`,
      (id = below(RANGE)) =>
        `UPDATE ${table} SET id = ${id} WHERE id = ${below(RANGE)} AND NOT EXISTS (SELECT FROM ${table} WHERE id = ${id})`,
      () => `INSERT INTO ${table} VALUES ${row()} ON CONFLICT (id) DO UPDATE SET a = excluded.a, v = excluded.v`,
      () => `INSERT INTO ${table} VALUES ${row()}, ${row()} ON CONFLICT DO NOTHING`,
      () => `DELETE FROM ${table} WHERE id = ${below(RANGE)}`,
    );
  const writes = Array.from({ length: size.writes }, () =>
    below(8) ? write() : `BEGIN; ${write()}; SAVEPOINT s; ${write()}; ${pick(['ROLLBACK TO s', 'RELEASE s'])}; COMMIT`,
  );
  return { schema, queries, writes };
}
