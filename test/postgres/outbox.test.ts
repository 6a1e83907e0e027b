import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { integer, pgTable } from 'drizzle-orm/pg-core';
import fc from 'fast-check';
import { Kysely, PostgresDialect } from 'kysely';
import { describe, expect, test } from 'vitest';
import { openOutbox, schemaSql, triggerSql } from '../../src/adapters/postgres/index.js';
import { createCache } from '../../src/index.js';
import { bump, cached, newSite, onRedis, poolOn, useServers } from './site.fixture.js';

useServers();

/** A database with the schema and no relay, so that what was recorded can be looked at. */
async function quietSite() {
  const site = await newSite();
  await site.pool.query(schemaSql);
  const take = async () => {
    const { rows } = await site.pool.query('DELETE FROM safehit.outbox RETURNING tags');
    return rows.flatMap((row) => row.tags).sort();
  };
  return { ...site, take };
}

describe('recording', () => {
  test('in a Kysely transaction, and flush reaches another process even while a relay holds the row', async () => {
    const site = await newSite();
    const { outbox } = await site.app(onRedis(), { relay: false });
    const { documents } = site.reader(onRedis());
    const db = new Kysely({ dialect: new PostgresDialect({ pool: site.pool }) });
    await cached(documents, { id: 1 });
    await expect(outbox.record(db, ['document:1'])).rejects.toThrow('not a pool');
    await db.transaction().execute(async (trx) => {
      await trx.updateTable('documents').set({ version: 1 }).execute();
      await outbox.record(trx, ['document:1']);
    });
    await (await site.session()).query('BEGIN; DELETE FROM safehit.outbox');
    await outbox.flush();
    expect(await documents.get({ id: 1 })).toBe(1);
  });

  test('a load that reads through the transaction stores nothing', async () => {
    const site = await newSite();
    const { outbox, cache } = await site.app();
    let ambient = site.pool;
    const load = async () => (await ambient.query('SELECT version FROM documents WHERE id = 1')).rows[0].version;
    const version = cache.define({ name: 'version', scope: 'public', key: [], ttl: '1h', load });
    const rolledBack = outbox.transaction(async ({ client }) => {
      ambient = client;
      await bump(client, 1);
      throw new Error(`Saw ${await version.get({})}`);
    });
    await expect(rolledBack).rejects.toThrow('Saw 1');
    ambient = site.pool;
    expect(await version.get({})).toBe(0);
  });

  test('a commit invalidates, and a rollback does not', async () => {
    const site = await newSite();
    const { outbox, documents } = await site.app();
    const client = await site.session();
    for (const [id, ending] of [
      [1, 'ROLLBACK'],
      [2, 'COMMIT'],
    ] as const) {
      await cached(documents, { id });
      await client.query('BEGIN');
      await bump(client, id);
      await outbox.record(client, documents.tagsFor({ id }));
      await client.query(ending);
    }
    await site.drained();
    expect(documents.getIfFresh({ id: 1 })).toBe(0);
    expect(await documents.get({ id: 2 })).toBe(1);
  });

  test("works through an ORM's transaction", async () => {
    const site = await newSite();
    const { documents } = await site.app();
    const table = pgTable('documents', { id: integer(), version: integer() });
    await cached(documents, { id: 1 });
    const write = (end) =>
      drizzle(site.pool).transaction(async (tx) => {
        await tx.update(table).set({ version: 5 });
        await tx.execute(sql`SELECT safehit.invalidate(${sql.param(documents.tagsFor({ id: 1 }))})`);
        end(tx);
      });
    await expect(write((tx) => tx.rollback())).rejects.toThrow('Rollback');
    await site.drained();
    expect(documents.getIfFresh({ id: 1 })).toBe(0);
    await write(() => {});
    await site.drained();
    expect(await documents.get({ id: 1 })).toBe(5);
  });

  test('a role needs only USAGE on the schema to record, and cannot delete', async () => {
    const site = await quietSite();
    const client = await site.session();
    await client.query('CREATE ROLE author; GRANT USAGE ON SCHEMA safehit TO author; SET ROLE author');
    await client.query("SELECT safehit.invalidate(ARRAY['a'])");
    await expect(client.query('DELETE FROM safehit.outbox')).rejects.toThrow('permission denied');
    expect(await site.take()).toEqual(['a']);
  });

  test.each(["ARRAY['a' || NULL]", "ARRAY['']", "ARRAY[repeat('x', 1025)]", 'NULL', "ARRAY['a'], NULL"])(
    'safehit.invalidate(%s) fails the transaction',
    async (args) => {
      const { pool } = await quietSite();
      await expect(pool.query(`SELECT safehit.invalidate(${args})`)).rejects.toMatchObject({ code: '22023' });
    },
  );

  test('every tag of a large call is recorded', async () => {
    const site = await quietSite();
    const tags = Array.from({ length: 2501 }, (_, i) => `"tag", {${i}} \\ 猫`);
    await site.pool.query('SELECT safehit.invalidate($1)', [tags]);
    expect(await site.take()).toEqual(tags.sort());
  });

  test('refuses a pool, a client outside a transaction, and a tag that would not arrive unchanged', async () => {
    const site = await newSite();
    const { outbox } = await site.app();
    await expect(outbox.record(site.pool as never, ['a'])).rejects.toThrow('not a pool');
    await expect(outbox.record(await site.session(), ['a'])).rejects.toThrow('after BEGIN');
    for (const tag of ['a\0', '\ud83d', '']) {
      await expect(outbox.record(await site.session(), [tag])).rejects.toMatchObject({ code: 'SAFEHIT_INVALID_TAG' });
    }
  });
});

describe('the schema', () => {
  test('may be run again and concurrently, and keeps the rows', async () => {
    const site = await newSite();
    await Promise.all(Array.from({ length: 6 }, () => site.pool.query(schemaSql)));
    await site.pool.query("SELECT safehit.invalidate(ARRAY['a'])");
    await site.pool.query(schemaSql);
    expect(await site.count('safehit.outbox')).toBe(1);
  });

  test('serves an application whose role has only the documented grants', async () => {
    const site = await quietSite();
    await site.pool.query(`${triggerSql({ table: 'documents', tags: ['document:{id}'] })}
      CREATE ROLE service LOGIN;
      GRANT USAGE ON SCHEMA safehit TO service;
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA safehit, public TO service;
      GRANT USAGE ON ALL SEQUENCES IN SCHEMA safehit TO service`);
    const pool = poolOn(site.url.replace('postgres@', 'service@'));
    const { outbox, errors } = await site.app({}, { pool });
    const journal = outbox.journal({ name: 'granted', sink: ({ value }) => bump(pool, value) });
    await journal.write('a', 1, { idempotencyKey: 'once' });
    await journal.drain();
    await site.drained();
    expect([errors, await site.count('documents WHERE version = 1')]).toEqual([[], 1]);
  });

  test('of a later release is refused', async () => {
    const site = await quietSite();
    await site.pool.query('INSERT INTO safehit.schema_version VALUES (2)');
    await expect(site.app()).rejects.toMatchObject({ code: 'SAFEHIT_SCHEMA_MISMATCH' });
  });
});

test('openOutbox refuses a cache that reaches no other process, and a pool that the relay would exhaust', async () => {
  const { pool, url } = await newSite();
  const cache = createCache();
  await expect(openOutbox({ pool, cache })).rejects.toThrow('singleProcess');
  await expect(openOutbox({ pool, cache, singleProcess: true, relay: false })).rejects.toThrow('singleProcess');
  await expect(openOutbox({ pool: poolOn(url, { max: 1 }), cache, singleProcess: true })).rejects.toThrow(
    'two connections',
  );
});

describe('triggers', () => {
  test('record the old and new tags of every kind of write, without those of null columns', async () => {
    const { pool, take } = await quietSite();
    await pool.query('DELETE FROM documents');
    await pool.query(triggerSql({ table: 'documents', tags: ['document:{id}'] }));
    await pool.query(triggerSql({ table: 'documents', tags: ['document:{id}'] }));
    await pool.query(triggerSql({ table: 'public.documents', tags: ['owner:{owner}'] }));
    const steps = {
      "INSERT INTO documents VALUES (1, 0, 'a'), (2, 0, NULL)": ['document:1', 'document:2', 'owner:a'],
      "UPDATE documents SET owner = 'b' WHERE id = 1": ['document:1', 'owner:a', 'owner:b'],
      'DELETE FROM documents WHERE id = 2': ['document:2'],
      'TRUNCATE documents': ['document:1', 'owner:b'],
    };
    for (const [statement, tags] of Object.entries(steps)) {
      await pool.query(statement);
      expect(await take()).toEqual(tags);
    }
  });

  test('fire under replication, also when installed again', async () => {
    const { pool, take } = await quietSite();
    await pool.query(triggerSql({ table: 'documents', tags: ['document:{id}'] }).repeat(2));
    await pool.query('SET LOCAL session_replication_role = replica; DELETE FROM documents WHERE id = 1');
    expect(await take()).toEqual(['document:1']);
  });

  test.each(['RENAME owner TO keeper', 'DROP owner'])('let writes work and invalidate after %s', async (change) => {
    const site = await newSite();
    const { outbox, documents } = await site.app();
    await site.pool.query(
      `${triggerSql({ table: 'documents', tags: ['document:{id}', 'owner:{owner}'] })} ALTER TABLE documents ${change}`,
    );
    await cached(documents, { id: 1 });
    await bump(site.pool, 1);
    await outbox.flush();
    expect(await documents.get({ id: 1 })).toBe(1);
  });

  test('record a bounded number of rows for any write, and still invalidate the last', async () => {
    const site = await quietSite();
    await site.pool.query(
      `INSERT INTO documents SELECT generate_series(101, 12000); ${triggerSql({ table: 'documents', tags: ['document:{id}'] })}`,
    );
    const { outbox, documents } = await site.app(onRedis(), { relay: false });
    await cached(documents, { id: 12_000 });
    await site.pool.query('UPDATE documents SET version = 1');
    expect(await site.count('safehit.outbox')).toBe(10_001);
    await outbox.flush();
    expect([await documents.get({ id: 12_000 }), await site.count('safehit.outbox')]).toEqual([1, 0]);
  });

  test('never tag a generated column that is null in triggers', async () => {
    const { pool, take } = await quietSite();
    // Before PostgreSQL 18 every generated column is stored.
    const { rowCount: isVirtual } = await pool.query(
      "SELECT WHERE current_setting('server_version_num')::int >= 180000",
    );
    await pool.query(
      `ALTER TABLE documents ADD twice int GENERATED ALWAYS AS (2 * id) ${isVirtual ? 'VIRTUAL' : 'STORED'}`,
    );
    const installed = pool.query(
      `${triggerSql({ table: 'documents', tags: ['{twice}'] })} DELETE FROM documents WHERE id = 4`,
    );
    if (isVirtual) await expect(installed).rejects.toThrow('virtual generated column');
    else expect(await installed.then(take)).toEqual(['8']);
  });

  test('refuse a TRUNCATE that could remove rows unseen', async () => {
    const { pool } = await quietSite();
    await pool.query(triggerSql({ table: 'documents', tags: ['document:{id}'] }));
    const truncate = pool.query('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TRUNCATE documents');
    await expect(truncate).rejects.toThrow('cannot see');
  });

  test('refuse a TRUNCATE whose rows a policy hides from them', async () => {
    const site = await quietSite();
    const client = await site.session();
    await client.query(`CREATE ROLE migrator; GRANT ALL ON SCHEMA safehit TO migrator;
      ALTER TABLE documents OWNER TO migrator, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
      CREATE POLICY few ON documents USING (id = 1);
      SET ROLE migrator; ${triggerSql({ table: 'documents', tags: ['document:{id}'] })}`);
    await expect(client.query('TRUNCATE documents')).rejects.toThrow('row-level security');
    await client.query('DELETE FROM documents');
    expect(await site.take()).toEqual(['document:1']);
  });

  test('keep apart tags that a case-insensitive column takes for equal', async () => {
    const { pool, take } = await quietSite();
    await pool.query(`CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
      CREATE TABLE users AS SELECT 'Ann' COLLATE caseless AS name;
      ${triggerSql({ table: 'users', tags: ['user:{name}'] })}
      UPDATE users SET name = 'ann'`);
    expect(await take()).toEqual(['user:Ann', 'user:ann']);
  });

  test('fire for a partition that is named directly, and take quoted names', async () => {
    const { pool, take } = await quietSite();
    await pool.query(`CREATE TABLE "Log's %s" ("Key" int, tag text) PARTITION BY LIST ("Key");
      CREATE TABLE part PARTITION OF "Log's %s" DEFAULT`);
    await pool.query(triggerSql({ table: `"Log's %s"`, tags: ['{tag}:{Key}'] }));
    for (const statement of ["INSERT INTO part VALUES (1, 'log')", 'TRUNCATE part']) {
      await pool.query(statement);
      expect(await take()).toEqual(['log:1']);
    }
  });

  test('a misspelt column or table fails when attaching, and writes go on', async () => {
    const { pool } = await quietSite();
    await expect(pool.query(triggerSql({ table: 'documents', tags: ['{ownr}'] }))).rejects.toThrow('ownr');
    await expect(pool.query(triggerSql({ table: 'documnts', tags: ['{id}'] }))).rejects.toThrow('documnts');
    expect(() => triggerSql({ table: 'documents', tags: ['document:{id'] })).toThrow('balanced');
    expect((await bump(pool, 1)).rowCount).toBe(1);
  });

  test('any text in a template or a namespace stays text', async () => {
    const { pool } = await quietSite();
    const unit = fc.constantFrom("'", '"', '\\', '$$', '%', '%s', '{', '}', ';', '--', '\n', 'é', '😀', 'a');
    const text = fc.string({ unit, minLength: 1 });
    const staysText = fc.asyncProperty(text, text, async (prefix, namespace) => {
      await pool.query(triggerSql({ table: 'documents', tags: [`${prefix.replace(/[{}]/g, '$&$&')}{id}`], namespace }));
      await bump(pool, 7);
      const { rows } = await pool.query('DELETE FROM safehit.outbox RETURNING namespace, tags');
      expect(rows).toContainEqual({ namespace, tags: [`${prefix}7`] });
    });
    await fc.assert(staysText, { seed: 5, numRuns: 40 });
  });
});
