import { deepStrictEqual } from 'node:assert';
import { inspect } from 'node:util';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type RedisServer, startRedis } from '../servers/redis.js';
import { cached, fleet } from './caches.fixture.js';

let redis: RedisServer;
beforeAll(async () => {
  redis = await startRedis();
});
afterAll(() => redis.stop());

const hide = <T>(target: T, key: PropertyKey, value: unknown) => Object.defineProperty(target, key, { value });
const user = () => ({ id: 1, hash: 'secret' });
const redact = () => 'redacted';

describe.each(['frozen', 'copy'])('in the mode %s', (values) => {
  test.each([
    ['a row', () => hide(user(), 'toJSON', redact)],
    ['a row, by a getter', () => Object.defineProperty(user(), 'toJSON', { get: () => redact })],
    ['a proxy', () => new Proxy(user(), { get: (row, key) => (key === 'toJSON' ? redact : row[key]) })],
    ['a list of rows', () => hide([user()], 'toJSON', redact)],
    ['a list of strings', () => hide(['secret'], 'toJSON', redact)],
    ['a date', () => hide(new Date(0), 'toJSON', redact)],
    ['a map', () => hide(new Map(), 'toJSON', redact)],
    ['bytes', () => hide(Buffer.from('secret'), 'toJSON', redact)],
    ['a URL', () => hide(new URL('https://secret.example'), 'toJSON', redact)],
  ])('a hidden toJSON on %s is never lost', async (_, make) => {
    // Rows of the same shape come first, so that the shortcut for known shapes is tried too.
    const { get, definition } = cached((id) => ({ user: id < 4 ? user() : make() }), {}, { values });
    for (const id of [1, 2, 3]) await get(id);
    for (const _read of [1, 2]) expect(JSON.stringify(await get(4))).toBe('{"user":"redacted"}');
    expect(await definition.getDetailed({ id: 4 })).toMatchObject({ notStored: { reason: 'unsupported-value' } });
  });

  test('a hook that keeps a secret out of logs is never lost', async () => {
    const { get } = cached(() => ({ ...user(), [inspect.custom]: redact }), {}, { values });
    expect([inspect(await get()), inspect(await get())]).toEqual(['redacted', 'redacted']);
  });

  test("hidden data stays hidden, and is no other caller's to change", async () => {
    const tag = Symbol('tag');
    const { get, loads } = cached(() => hide(hide({ id: 1 }, 'roles', ['reader']), tag, { n: 1 }), {}, { values });
    const first = await get();
    Reflect.set(first.roles, 0, 'admin');
    Reflect.set(first[tag], 'n', 2);
    const second = await get();
    expect([JSON.stringify(second), second.roles, second[tag], loads()]).toEqual(['{"id":1}', ['reader'], { n: 1 }, 1]);
  });
});

test('hidden data and getters come through Redis', async () => {
  const row = () => Object.defineProperty({ id: 1 }, 'since', { get: () => new Date(5) });
  const page = await fleet(redis)(() => hide([row()], 'total', 40)).fromRedis();
  expect([JSON.stringify(page), page.total]).toEqual(['[{"id":1}]', 40]);
  deepStrictEqual(page[0].since, new Date(5));
});

test('a value with a symbol key never comes from Redis without it', async () => {
  const tag = Symbol.for('tag');
  const node = fleet(redis)((id) => (id === 1 ? {} : { [tag]: 1 }));
  await node.fromRedis(1);
  for (const _read of [1, 2, 3]) expect((await node.get(2))[tag]).toBe(1);
});

test('the refusal of an unregistered class gives the cure', async () => {
  class Money {}
  const { notStored } = await cached(() => ({ price: new Money() })).definition.getDetailed({ id: 1 });
  expect(notStored.detail).toContain('value.price is an instance of Money');
  expect(notStored.detail).toContain('createCache({ classes: [{ name, type: Money, encode, decode }] })');
});
