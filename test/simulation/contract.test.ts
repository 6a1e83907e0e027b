// One suite for all backends: what the simulation proves holds only as far as its server behaves like the real ones.
import fc from 'fast-check';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { logSchemaSql } from '../../src/adapters/postgres/index.js';
import { splitBackend } from '../../src/adapters/postgres/store/split-backend.js';
import { KeyNames } from '../../src/adapters/redis/key-names.js';
import { urlDriver } from '../../src/adapters/redis/node-redis.js';
import { RedisBackend } from '../../src/adapters/redis/redis-backend.js';
import { systemClock } from '../../src/core/clock.js';
import { SHAPES } from '../../src/core/model/tags.js';
import { headOf } from '../../src/fleet/backend.js';
import { SimulatedServer } from '../../src/tools/simulation/server.js';
import { simulatedBackend } from '../../src/tools/simulation/store.js';
import { startPostgres } from '../servers/postgres.js';
import { startRedis, until } from '../servers/redis.js';

let redis;
let postgres;
let admin;
const opened = [];
beforeAll(async () => {
  [redis, postgres] = await Promise.all([startRedis(), startPostgres({ fsync: 'off' })]);
  admin = new pg.Client(postgres.url);
  await admin.connect();
  await admin.query(logSchemaSql);
});
afterAll(async () => {
  for (const backend of opened) backend.close();
  await admin.end();
  await Promise.all([redis.stop(), postgres.stop()]);
});

/** Each makes an empty namespace. With `small`, it keeps only a few records and tags. */
const SERVERS = {
  simulated(_namespace, small) {
    const server = new SimulatedServer(systemClock, small ? { records: 2, tags: 8 } : undefined);
    return { open: (session) => simulatedBackend(session, server), loseLog: () => server.evictLog() };
  },
  Redis: (namespace, small) => ({
    open: (session) =>
      new RedisBackend(urlDriver(redis.url), session, small ? { logBytes: 60, generationSize: 6 } : {}),
    loseLog: () => redis.command('DEL', new KeyNames('', namespace).log[1]),
  }),
  PostgreSQL: (namespace, small) => ({
    open: (session) =>
      splitBackend(postgres.url, session, SERVERS.Redis(namespace, false).open, {
        retention: small ? { records: 2, tags: 8 } : undefined,
      }),
    loseLog: () => admin.query('DELETE FROM safehit_log.states WHERE namespace = $1', [namespace]),
  }),
};

function connect(kind, small = false) {
  const namespace = systemClock.token();
  const { open, loseLog } = SERVERS[kind](namespace, small);
  const join = (process, fingerprint = 'ours') => {
    const messages = [];
    const backend = open({
      clock: systemClock,
      namespace,
      process,
      fingerprint,
      onMessage: (message) => messages.push(message),
    });
    opened.push(backend);
    return Object.assign(backend, { heard: messages });
  };
  return { a: join('a'), b: join('b'), join, loseLog };
}

const sync = (backend, epoch = '', applied = 0) => backend.sync({ epoch, applied, settle: false, retire: false });
const entry = (letter) => `${letter.repeat(30)} body`;

describe.each(Object.keys(SERVERS))('the %s backend', (kind) => {
  test('announces epochs, records, acknowledgements and ended fill leases', async () => {
    const { a, b } = connect(kind);
    await b.listen();
    const { epoch } = await a.append([1], [2], false);
    await a.acknowledge('b', epoch, 1);
    // The entries may be on another server, whose messages would overtake these.
    await until("the log's messages", () => b.heard.length === 3);
    await a.entries.claim('key', '', 'first', 60_000);
    await b.entries.claim('key', '', 'second', 60_000);
    await a.entries.release('key', 'first', false);
    await until('the messages', () => b.heard.length === 4);
    expect(b.heard).toEqual([
      { kind: 'epoch', epoch },
      { kind: 'record', epoch, record: { number: 1, time: expect.any(Number), author: 'a', hard: [1], soft: [2] } },
      { kind: 'ack', epoch, member: 'a', number: 1 },
      { kind: 'filled', key: 'key' },
    ]);
  });

  test('announces a record of the most tags whole', async () => {
    const { a, b } = connect(kind);
    await b.listen();
    const tags = Array.from({ length: 2048 }, (_, index) => 2 ** 52 - 1 - index);
    const [hard, soft] = [tags.slice(0, 1500), tags.slice(1500)];
    await a.append(hard, soft, false);
    await until('the record', () => b.heard.length === 2);
    expect(b.heard[1].record).toMatchObject({ hard, soft });
  });

  test('refuses another fingerprint', async () => {
    const { a, join } = connect(kind);
    await sync(a);
    await expect(join('c', 'theirs').append([1], [], false)).rejects.toThrow(/another salt or secret/);
  });

  test('shows what it has forgotten, as a gap and as a floor', async () => {
    const { a, b } = connect(kind, true);
    const { epoch } = await sync(b);
    for (let tag = 1; tag <= 30; tag++) await a.append([tag], [], false);
    expect(await sync(b, epoch, 0)).toMatchObject({ head: 30, records: [] });
    expect((await sync(b, epoch, 29)).records).toMatchObject([{ number: 30 }]);
    const tags = Array.from({ length: 30 }, (_, index) => index + 1);
    const { floor, histories } = await a.lookUp(tags);
    expect(floor.number).toBeGreaterThan(0);
    expect(histories.map(({ hard }) => hard.number).slice(floor.number)).toEqual(tags.slice(floor.number));
  });

  test('lets a lease and an entry expire, and a lapsed holder cannot store', async () => {
    const { a, b } = connect(kind);
    await a.entries.claim('key', '', 'first', 20);
    await until('a takeover', async () => (await b.entries.claim('key', '', 'second', 60_000)) === 'granted');
    expect([
      await a.entries.store('key', 'first', entry('x'), 20),
      await b.entries.store('key', 'second', entry('y'), 20),
    ]).toEqual([false, true]);
    await until('the entry to expire', async () => (await a.entries.get(['key']))[0] === null);
  });
});

test.for(['Redis', 'PostgreSQL'])('%s replies as the simulation does to any sequence of operations', async (real) => {
  const tags = fc.uniqueArray(fc.constantFrom(1, 2, 2 ** 52 - 1, -(SHAPES + 1), -(SHAPES + 2), -(2 * SHAPES + 1)), {
    maxLength: 2,
  });
  const rarely = fc.constantFrom(false, false, false, false, false, true);
  const step = fc.record({
    name: fc.constantFrom(
      ...'sync sync append append append roster lookUp lookUp leave loseLog get claim claim renew store store release discard'.split(
        ' ',
      ),
    ),
    by: fc.constantFrom('a', 'b'),
    hard: tags,
    soft: tags,
    rare: rarely,
    outdated: rarely,
    flag: fc.boolean(),
    number: fc.nat(4),
    token: fc.constantFrom('first', 'second'),
    text: fc.constantFrom(entry('x'), entry('y'), 'garbage', null),
  });

  async function replies(kind, steps) {
    const site = connect(kind);
    const epochs = [];
    const seen = [];
    for (const { name, by, hard, soft, rare, outdated, flag, number, token, text } of steps) {
      const backend = site[by];
      const epoch = epochs.at(outdated ? -2 : -1) ?? '';
      const reply = await {
        sync: () => backend.sync({ epoch, applied: number, settle: flag, retire: rare }),
        append: () => backend.append(hard, soft, rare),
        roster: () => backend.roster({ epoch, settle: flag, evict: [{ id: 'a', renewal: number }] }),
        lookUp: () => backend.lookUp([...hard, ...soft]),
        leave: () => backend.leave(),
        loseLog: () => rare && Promise.resolve(site.loseLog()).then(() => {}),
        get: () => backend.entries.get(['key', 'other']),
        claim: () => backend.entries.claim('key', headOf(text), token, 60_000),
        renew: () => backend.entries.renew('key', token, 60_000),
        store: () => backend.entries.store('key', token, text ?? '', 60_000),
        release: () => backend.entries.release('key', token, flag),
        discard: () => backend.entries.discard('key', headOf(text)),
      }[name]();
      if (reply?.epoch && !epochs.includes(reply.epoch)) epochs.push(reply.epoch);
      // Ids and times differ by nature, and a roster has no order.
      const comparable = (member, value) => {
        if (member === 'members') return value.toSorted((x, y) => x.id.localeCompare(y.id));
        return member === 'epoch' ? epochs.indexOf(value) : member === 'time' ? undefined : value;
      };
      seen.push(JSON.parse(JSON.stringify({ name, reply }, comparable)));
    }
    site.a.close();
    site.b.close();
    return seen;
  }

  const agree = async (steps) => {
    expect(await replies('simulated', steps)).toEqual(await replies(real, steps));
  };
  await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 30, maxLength: 80 }), agree), {
    seed: 4,
    numRuns: 40,
    endOnFailure: true,
  });
});
