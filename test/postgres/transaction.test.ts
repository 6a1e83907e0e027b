import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { revisionEvents, triggerSql } from '../../src/adapters/postgres/index.js';
import { bump, cached, gate, newSite, onRedis, poolOn, servers, useServers } from './site.fixture.js';

useServers();

/** A way to PostgreSQL that breaks the connection at its first COMMIT, before or after passing that on. */
async function cutAtCommit(url: string, when: 'before' | 'after') {
  const proxy = createServer((client) => {
    const server = connect(servers.postgres.port, '127.0.0.1');
    for (const socket of [client, server]) {
      socket.on('error', () => {}).on('close', () => [client, server].map((each) => each.destroy()));
    }
    server.pipe(client);
    client.on('data', (bytes) => {
      if (!bytes.includes('COMMIT\0')) return void server.write(bytes);
      if (when === 'before') return void client.destroy();
      server
        .unpipe(client)
        .once('data', () => client.destroy())
        .resume()
        .write(bytes);
    });
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  onTestFinished(() => void proxy.close());
  return poolOn(url.replace(`:${servers.postgres.port}`, `:${proxy.address().port}`));
}

describe('the four outcomes', () => {
  test("confirmed: the next read anywhere is new, for a trigger's tags too, with no relay running", async () => {
    const site = await newSite();
    const { outbox, documents } = await site.app(onRedis(), { relay: false });
    const other = site.reader(onRedis());
    await site.pool.query(
      `CREATE TABLE notes (document int); ${triggerSql({ table: 'notes', tags: ['document:{document}'] })}`,
    );
    for (const id of [1, 2]) await cached(other.documents, { id });
    const result = await outbox.transaction(async (tx) => {
      await tx.client.query('UPDATE documents SET version = 1; INSERT INTO notes VALUES (2)');
      tx.invalidate(documents, { id: 1 });
      return 'result';
    });
    expect(result).toEqual({ outcome: 'confirmed', value: 'result' });
    expect(await other.documents.getMany([{ id: 1 }, { id: 2 }])).toEqual([1, 1]);
    expect(await site.count('safehit.outbox')).toBe(0);
  });

  test('pending: Redis hangs, the write stands, and a relay finishes the job', async () => {
    const site = await newSite();
    const { outbox, documents, cache } = await site.app(onRedis(), { relay: false });
    servers.redis.signal('SIGSTOP');
    const result = await outbox
      .transaction(async (tx) => {
        await bump(tx.client, 1);
        tx.warm(documents, { id: 1 });
      })
      .finally(() => servers.redis.signal('SIGCONT'));
    expect(result).toMatchObject({ outcome: 'pending', cacheError: { code: 'SAFEHIT_INVALIDATION_UNCONFIRMED' } });
    expect(await site.count('safehit.outbox')).toBe(1);
    await cache.close();
    const other = await site.app(onRedis());
    await site.drained();
    expect(await other.documents.get({ id: 1 })).toBe(1);
  });

  const failure = new Error('no');
  test.each([
    ['the work throws', () => Promise.reject(failure), failure],
    ['the work swallows an error', (client) => client.query('SELECT 1/0').catch(() => {}), { code: '25P02' }],
    ['a deferred constraint fails', (client) => client.query("UPDATE documents SET owner = 'a'"), { code: '23505' }],
  ])('rolled back: %s', async (_name, fail, error) => {
    const site = await newSite();
    const { outbox, documents } = await site.app();
    await site.pool.query('ALTER TABLE documents ADD UNIQUE (owner) DEFERRABLE INITIALLY DEFERRED');
    await cached(documents, { id: 1 });
    const write = outbox.transaction(async (tx) => {
      await bump(tx.client, 1);
      tx.invalidate(documents, { id: 1 });
      await fail(tx.client);
    });
    await expect(write).rejects.toMatchObject(error);
    expect(await site.count('documents WHERE version > 0')).toBe(0);
    expect(await site.count('safehit.outbox')).toBe(0);
    expect(documents.getIfFresh({ id: 1 })).toBe(0);
  });

  test('rolled back: a statement that the work did not await fails just before COMMIT', async () => {
    const site = await newSite();
    const { outbox } = await site.app();
    const write = outbox.transaction((tx) => {
      bump(tx.client, 1)
        .then(() => tx.client.query('SELECT 1/0'))
        .catch(() => {});
    });
    await expect(write).rejects.toMatchObject({ code: 'SAFEHIT_ROLLED_BACK' });
    expect(await site.count('documents WHERE version > 0')).toBe(0);
  });

  test.each([
    ['before', 0],
    ['after', 1],
  ] as const)('unknown: the connection breaks %s COMMIT', async (when, rows) => {
    const site = await newSite();
    const { outbox, documents } = await site.app(onRedis(), { pool: await cutAtCommit(site.url, when), relay: false });
    const write = outbox.transaction(async (tx) => {
      await bump(tx.client, 1);
      tx.invalidate(documents, { id: 1 });
    });
    await expect(write).rejects.toMatchObject({ code: 'SAFEHIT_COMMIT_UNKNOWN' });
    expect([await site.count('documents WHERE version > 0'), await site.count('safehit.outbox')]).toEqual([rows, rows]);
  });

  test.each(['COMMIT', 'ROLLBACK'])('unknown: the work runs %s itself', async (ending) => {
    const { outbox } = await (await newSite()).app();
    const write = outbox.transaction((tx) => tx.client.query(ending));
    await expect(write).rejects.toMatchObject({ code: 'SAFEHIT_COMMIT_UNKNOWN' });
  });

  test('unknown, not rolled back: the work commits itself and then throws', async () => {
    const site = await newSite();
    const { outbox } = await site.app(onRedis(), { relay: false });
    const write = outbox.transaction(async (tx) => {
      tx.invalidate({ tags: ['a'] });
      await tx.client.query('COMMIT');
      throw failure;
    });
    await expect(write).rejects.toMatchObject({ code: 'SAFEHIT_COMMIT_UNKNOWN', cause: failure });
    expect((await site.pool.query('SELECT tags FROM safehit.outbox')).rows).toEqual([{ tags: ['a'] }]);
  });
});

test('serializable transactions do not conflict through the outbox', async () => {
  const { outbox, documents } = await (await newSite()).app();
  const writes = Array.from({ length: 40 }, (_, id) =>
    outbox.transaction((tx) => tx.invalidate(documents, { id }), { isolation: 'serializable' }),
  );
  expect((await Promise.all(writes)).map((write) => write.outcome)).toEqual(Array(40).fill('confirmed'));
});

test('an invalidation after the transaction has ended is an error, not a silent loss', async () => {
  const { outbox } = await (await newSite()).app();
  const { value: tx } = await outbox.transaction((tx) => tx);
  expect(() => tx.invalidate({ tags: ['late'] })).toThrow('has ended');
});

test('a definition that the invalidation would not reach is refused, not confirmed', async () => {
  const site = await newSite();
  const alone = await site.app();
  const shared = await site.app(onRedis());
  const strangers = [
    [alone, site.reader()],
    [shared, site.reader()],
    [shared, site.reader({ ...onRedis(), namespace: 'other' })],
  ];
  for (const [{ outbox, cache }, { documents }] of strangers) {
    for (const method of ['invalidate', 'warm']) {
      await expect(outbox.transaction((tx) => tx[method](documents, { id: 1 }))).rejects.toThrow('same cache');
    }
    expect(() => revisionEvents({ cache, definition: documents })).toThrow('same cache');
  }
  const { documents } = site.reader(onRedis());
  expect((await shared.outbox.transaction((tx) => tx.invalidate(documents, { id: 1 }))).outcome).toBe('confirmed');
});

describe('write-through', () => {
  const write = ({ outbox, documents }) =>
    outbox.transaction(async (tx) => {
      await bump(tx.client, 1);
      tx.warm(documents, { id: 1 });
    });

  test('leaves the new value cached', async () => {
    const site = await newSite();
    const app = await site.app(onRedis(), { relay: false });
    await cached(app.documents, { id: 1 });
    await write(app);
    expect(app.documents.getIfFresh({ id: 1 })).toBe(1);
  });

  test("a slow writer's older value is not left cached", async () => {
    const site = await newSite();
    const [slow, fast] = [await site.app(onRedis()), await site.app(onRedis())];
    const [loaded, resume] = [gate(), gate()];
    await cached(slow.documents, { id: 1 });
    slow.origin.after = async () => {
      loaded.open();
      await resume.opened;
    };
    const first = write(slow);
    await loaded.opened;
    // The slow load ends just after the second write's invalidation, when nothing later would remove its value.
    const invalidate = fast.cache.invalidate.bind(fast.cache);
    vi.spyOn(fast.cache, 'invalidate').mockImplementation((target) => invalidate(target).finally(resume.open));
    await Promise.all([first, write(fast)]);
    for (const { documents } of [slow, fast, site.reader(onRedis())]) expect(await documents.get({ id: 1 })).toBe(2);
  });

  test('a load that fails is not a failed write', async () => {
    const app = await (await newSite()).app();
    const cacheError = new Error('the loader failed');
    app.origin.after = () => Promise.reject(cacheError);
    expect(await write(app)).toMatchObject({ outcome: 'confirmed', cacheError });
  });
});
