import { deepStrictEqual } from 'node:assert';
import { createRequire } from 'node:module';
import { getPrismaClient, Decimal as PrismaDecimal } from '@prisma/client/runtime/client';
import * as bson6 from 'bson6';
import { Decimal } from 'decimal.js';
import mongoose from 'mongoose';
import pg from 'pg';
import postgres4 from 'postgres';
import postgres3 from 'postgres3';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { type PostgresServer, startPostgres } from '../servers/postgres.js';
import { type RedisServer, startRedis } from '../servers/redis.js';
import { cached, fleet } from './caches.fixture.js';

let redis: RedisServer;
let database: PostgresServer;
beforeAll(async () => {
  [redis, database] = await Promise.all([startRedis(), startPostgres({ fsync: 'off' })]);
});
afterAll(() => Promise.all([redis.stop(), database.stop()]));

/** The value as callers get it: on a miss and a hit in both modes, and from Redis in a cache that did not store it. */
async function everyWay(load: () => unknown) {
  const served = [];
  for (const values of ['frozen', 'copy']) {
    const { get, loads } = cached(load, {}, { values });
    served.push(await get(), await get());
    expect(loads()).toBe(1);
  }
  const join = fleet(redis);
  await join(load).fromRedis(1);
  const reader = join(load);
  await reader.fromRedis(2);
  const loads = reader.loads();
  served.push(await reader.get(1));
  expect(reader.loads()).toBe(loads);
  return served;
}

test('URLs, patterns and decimals', async () => {
  const Precise = Decimal.clone({ precision: 50 });
  const load = () => ({
    home: new URL('https://example.com/a?b=1'),
    query: new URLSearchParams('a=1&a=2'),
    pattern: Object.assign(/a+/giu, { lastIndex: 2 }),
    prices: [new Decimal('-0'), new Decimal('19.90'), new PrismaDecimal('1e-30'), new Precise(1)],
  });
  for (const value of await everyWay(load)) {
    deepStrictEqual(value, load());
    expect(value.prices[3].div(3).precision()).toBe(50);
  }
});

test("one caller's changes to a URL or a pattern reach no other", async () => {
  const { get } = cached(() => ({ home: new URL('https://example.com/'), pattern: /a/g }));
  const first = await get();
  first.home.pathname = '/mine';
  first.pattern.test('a');
  expect(await get()).toMatchObject({ home: { pathname: '/' }, pattern: { lastIndex: 0 } });
});

test.each([
  ["Mongoose's", mongoose.mongo.BSON],
  ['version 6', bson6],
])('the types of bson, %s', async (_, bson) => {
  const wire = bson.serialize({
    _id: new bson.ObjectId(),
    price: bson.Decimal128.fromString('1.50'),
    count: bson.Long.fromString('9007199254740993'),
    file: new bson.Binary(Buffer.from('bytes')),
    uuid: new bson.UUID(),
    stamp: new bson.Timestamp({ t: 1, i: 2 }),
    owner: new bson.DBRef('users', new bson.ObjectId()),
    rest: [new bson.MinKey(), new bson.MaxKey(), new bson.Code('f()'), /a/i, new Date(0)],
  });
  for (const row of await everyWay(() => bson.deserialize(wire))) {
    expect(bson.serialize(row)).toEqual(wire);
    for (const [key, member] of Object.entries(bson.deserialize(wire))) {
      expect(row[key].constructor, key).toBe(member.constructor);
    }
  }
});

test('lean rows of Mongoose, which callers share', async () => {
  const Post = mongoose.model('Post', new mongoose.Schema({ at: Date, authors: [mongoose.Types.ObjectId] }));
  const { BSON } = mongoose.mongo;
  const post = new Post({ at: new Date(0), authors: [new mongoose.Types.ObjectId()] });
  const wire = BSON.serialize(post.toBSON());
  // The collection stands in for a server, and answers as the driver does.
  Post.collection.find = () => ({ toArray: async () => [BSON.deserialize(wire)] });
  const served = await everyWay(() => Post.find().lean().exec());
  expect(served[1]).toBe(served[0]);
  for (const [row] of served) {
    expect(row._id).toBeInstanceOf(mongoose.Types.ObjectId);
    expect([post._id.equals(row._id), JSON.stringify(row)]).toEqual([true, JSON.stringify(BSON.deserialize(wire))]);
  }
});

const QUERY = "SELECT n, interval '1 day 2 hours' AS span, to_timestamp(0) AS at FROM generate_series(1, 2) n";

test.each([undefined, 'array'])('a result of pg, with intervals (rowMode: %s)', async (rowMode) => {
  const pool = new pg.Pool({ connectionString: database.url });
  onTestFinished(() => pool.end());
  const load = () => pool.query({ text: QUERY, rowMode });
  const loaded = await load();
  for (const result of await everyWay(load)) {
    expect(result).toBeInstanceOf(loaded.constructor);
    for (const key of ['rows', 'fields', 'rowCount', 'command']) deepStrictEqual(result[key], loaded[key]);
    expect(Object.values(result.rows[0])[1].toPostgres()).toBe('2 hours 1 days');
  }
});

test.each([
  [3, postgres3],
  [4, postgres4],
])('a result of postgres.js %i', async (_, postgres) => {
  const sql = postgres(database.url);
  onTestFinished(() => sql.end());
  const load = async () => await sql.unsafe(QUERY);
  const loaded = await load();
  const served = await everyWay(load);
  expect(served[1]).toBe(served[0]);
  expect(Reflect.set(served[0], 'count', 9)).toBe(false);
  for (const result of served) {
    deepStrictEqual(result, loaded);
    expect([result.count, result.command, result.state]).toEqual([2, 'SELECT', null]);
    expect(result.columns.map(({ name }) => name)).toEqual(['n', 'span', 'at']);
    deepStrictEqual(
      result.map(({ n }) => n),
      [1, 2],
    );
  }
});

test('rows of Prisma with computed fields', async () => {
  const fields = ['name', 'balance'].map((name) => ({ name, kind: 'scalar', type: 'String' }));
  // What `prisma generate` would write. The query extension answers in place of a database.
  const Client = getPrismaClient({
    activeProvider: 'postgresql',
    previewFeatures: [],
    runtimeDataModel: { models: { User: { fields } }, enums: {}, types: {} },
    parameterizationSchema: { strings: [], graph: 'AAAA' },
    inlineSchema: '',
    compilerWasm: {},
  });
  const prisma = new Client({ adapter: { provider: 'postgres', adapterName: 'none' } }).$extends({
    query: { $allOperations: async () => [{ name: 'Ada', balance: new PrismaDecimal('1.5') }] },
    result: { user: { greeting: { needs: { name: true }, compute: ({ name }) => `Hello, ${name}` } } },
  });
  for (const rows of await everyWay(async () => await prisma.user.findMany())) {
    deepStrictEqual(rows, [{ name: 'Ada', balance: new PrismaDecimal('1.5'), greeting: 'Hello, Ada' }]);
  }
});

test.each([
  ['another library', new PrismaDecimal(1), new Decimal(1)],
  ['another precision', new Decimal(1), new (Decimal.clone({ precision: 5 }))(1)],
  ['another release', new bson6.ObjectId(), new mongoose.Types.ObjectId()],
])('a process that knows only the class of %s has a miss, not a wrong type', async (_, theirs, ours) => {
  const join = fleet(redis);
  await join(() => theirs).fromRedis(1);
  const reader = join(() => ours);
  await reader.fromRedis(2);
  expect((await reader.get(1)).constructor).toBe(ours.constructor);
});

test('two copies of one class are never taken for each other', async () => {
  const copies = [Decimal.clone(), Decimal.clone(), createRequire(import.meta.url)('decimal.js')];
  const node = fleet(redis)((id) => new copies[id](1));
  await node.fromRedis(0);
  for (const id of [1, 1, 0, 2, 2, 0]) expect((await node.get(id)).constructor).toBe(copies[id]);
});

test('a subclass, which may hold more, is not taken for the class of a driver', async () => {
  class TenantId extends mongoose.Types.ObjectId {}
  const { notStored } = await cached(() => new TenantId()).definition.getDetailed({ id: 1 });
  expect(notStored.detail).toContain('TenantId, which is not registered');
});

test('a registration of URL or Decimal is still used', async () => {
  const classes = [URL, Decimal].map((type) => ({
    name: type.name,
    type,
    encode: String,
    decode: (text) => new type(text),
  }));
  const load = () => [new URL('a:b'), new Decimal(1)];
  const join = fleet(redis);
  await join(load, { classes }).fromRedis();
  deepStrictEqual(await join(() => 'loaded again', { classes }).fromRedis(), load());
});
