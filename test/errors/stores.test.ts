import { createServer, type Socket } from 'node:net';
import { PrismaClientKnownRequestError } from '@prisma/client/runtime/client';
import { Cluster, Redis } from 'ioredis';
import { BSON, MongoClient } from 'mongodb';
import mysql from 'mysql2/promise';
import { createClient } from 'redis';
import { afterAll, beforeAll, describe } from 'vitest';
import { type RedisServer, startRedis } from '../servers/redis.js';
import { down, hangsUp, listen, refused, silent, transient, unknown, using } from './verdict.fixture.js';

const host = '127.0.0.1';

describe('Redis', () => {
  let server: RedisServer;
  let orphan: RedisServer;
  beforeAll(async () => {
    server = await startRedis({ config: ['user app on >secret ~public:* +@all'] });
    // A replica whose primary never lets it copy the data.
    const follow = [`replicaof ${host} ${server.port}`, 'masteruser nobody', 'masterauth wrong'];
    orphan = await startRedis({ config: follow });
    await orphan.command('CONFIG', 'SET', 'replica-serve-stale-data', 'no');
  });
  afterAll(() => Promise.all([server?.stop(), orphan?.stop()]));

  const ioredis = (port: number, options = {}) =>
    using(new Redis({ host, port, ...options }), (it) => it.disconnect()).on('error', () => {});
  const nodeRedis = (port: number, options = {}) =>
    using(createClient({ socket: { host, port, reconnectStrategy: false }, ...options }), (it) => it.destroy())
      .on('error', () => {})
      .connect();

  describe.each(Object.entries({ ioredis, nodeRedis }))('%s', (_, open) => {
    const app = { username: 'app', password: 'secret' };
    transient('a replica without its primary', /MASTERDOWN/, async () => {
      const client = await open(orphan.port, { enableReadyCheck: false });
      await client.get('a');
    });
    refused('a key outside the ACL', /NOPERM/, async () => (await open(server.port, app)).get('a'));
    refused('a wrong password', /WRONGPASS/, async () => (await open(server.port, { ...app, password: '-' })).get('a'));
    unknown('a bad command', /not an integer/, async () => (await open(server.port)).expire('a', 0.5));
  });

  describe('ioredis', () => {
    transient('the server is down', /MaxRetriesPerRequestError/, async () =>
      ioredis(await down(), { retryStrategy: () => 1 }).get('a'),
    );
    transient('the same without retries', /Connection is closed/, async () =>
      ioredis(await down(), { retryStrategy: null }).get('a'),
    );
    transient('the same without a queue', /isn't writeable/, async () =>
      ioredis(await down(), { enableOfflineQueue: false }).get('a'),
    );
    transient('commandTimeout', /Command timed out/, async () =>
      ioredis(await silent(), { commandTimeout: 20 }).get('a'),
    );
    transient('no Sentinel answers', /sentinels are unreachable/, async () =>
      ioredis(0, { name: 'main', sentinels: [{ host, port: await down() }], sentinelRetryStrategy: null }).get('a'),
    );
    transient('no node of a Cluster answers', /None of startup nodes/, async () =>
      using(new Cluster([{ host, port: await down() }], { clusterRetryStrategy: null }), (it) => it.disconnect())
        .on('error', () => {})
        .get('a'),
    );
  });

  describe('node-redis', () => {
    transient('the server is down', /ECONNREFUSED/, async () => nodeRedis(await down()));
    transient('a hang-up', /SocketClosedUnexpectedlyError/, async () => nodeRedis(await hangsUp()));
    transient('offline without a queue', /ClientOfflineError/, async () => {
      const client = createClient({ socket: { host, port: await silent() }, disableOfflineQueue: true });
      client
        .on('error', () => {})
        .connect()
        .catch(() => {});
      await using(client, (it) => it.destroy()).get('a');
    });
    unknown('a client that was never connected', /ClientClosedError/, () => createClient({ url: server.url }).get('a'));
    unknown("the caller's abort", /AbortError/, async () =>
      (await nodeRedis(server.port)).withAbortSignal(AbortSignal.abort()).get('a'),
    );
  });
});

describe('mongodb', () => {
  const [OP_REPLY, OP_QUERY, OP_MSG] = [1, 2004, 2013];
  const HELLO = { ok: 1, ismaster: true, isWritablePrimary: true, minWireVersion: 0, maxWireVersion: 21 };

  /** A server that greets, and leaves each `find` to `onFind`. */
  const serve = (onFind: (socket: Socket) => object | undefined) =>
    listen(
      createServer((socket) =>
        socket.on('data', (request) => {
          const answer = request.includes('find\0') ? onFind(socket) : HELLO;
          if (answer === undefined) return;
          const legacy = request.readInt32LE(12) === OP_QUERY;
          const reply = Buffer.concat([Buffer.alloc(legacy ? 36 : 21), BSON.serialize(answer)]);
          reply.writeInt32LE(reply.length, 0);
          reply.writeInt32LE(request.readInt32LE(4), 8);
          reply.writeInt32LE(legacy ? OP_REPLY : OP_MSG, 12);
          if (legacy) reply.writeInt32LE(1, 32);
          socket.write(reply);
        }),
      ),
    );
  const items = (port: number, options = {}) =>
    using(new MongoClient(`mongodb://${host}:${port}`, { retryReads: false, ...options }), (it) => it.close())
      .db('shop')
      .collection('items');
  const fails = (codeName: string, code: number) =>
    [
      codeName,
      new RegExp(codeName),
      async () => items(await serve(() => ({ ok: 0, errmsg: 'no', code, codeName }))).findOne(),
    ] as const;

  transient('the server is down', /MongoServerSelectionError/, async () =>
    items(await down(), { serverSelectionTimeoutMS: 20 }).findOne(),
  );
  transient('a hang-up', /MongoNetworkError/, async () => items(await serve((socket) => void socket.end())).findOne());
  transient('socketTimeoutMS', /MongoNetworkTimeoutError/, async () =>
    items(await serve(() => undefined), { socketTimeoutMS: 30 }).findOne(),
  );
  transient(...fails('MaxTimeMSExpired', 50));
  transient(...fails('InterruptedAtShutdown', 11600));
  transient(...fails('NotPrimaryNoSecondaryOk', 13435));
  refused(...fails('Unauthorized', 13));
  refused(...fails('AuthenticationFailed', 18));
  unknown(...fails('BadValue', 2));
  unknown(...fails('Interrupted', 11601));
  unknown("the caller's abort", /AbortError/, async () => {
    const controller = new AbortController();
    await items(await serve(() => void controller.abort())).findOne({}, { signal: controller.signal });
  });
});

describe('mysql2', () => {
  const packet = (sequence: number, ...parts: (string | number[])[]) => {
    const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
    return Buffer.concat([Buffer.from([body.length, 0, 0, sequence]), body]);
  };
  const GREETING = packet(0, '\n8.4.0\0', [1, 0, 0, 0], '12345678\0', [0, 0x02, 45, 2, 0, 0, 0, 0], '\0'.repeat(10));

  /** A server that lets anyone in, and leaves each query to `onQuery`. */
  const serve = (onQuery: (socket: Socket) => unknown) =>
    listen(
      createServer((socket) => {
        socket.write(GREETING);
        socket.once('data', () => {
          socket.write(packet(2, [0, 0, 0, 2, 0, 0, 0]));
          socket.once('data', () => onQuery(socket));
        });
      }),
    );
  const pool = (port: number, options = {}) =>
    using(mysql.createPool({ host, port, user: 'app', ...options }), (it) => void it.end().catch(() => {}));
  const fails = (shows: string, errno: number, message = 'no') => {
    const error = packet(1, [0xff, errno & 0xff, errno >> 8], `#HY000${message}`);
    return [shows, new RegExp(shows), async () => pool(await serve((it) => it.write(error))).query('DO 1')] as const;
  };

  transient('the server is down', /ECONNREFUSED/, async () => pool(await down()).query('DO 1'));
  transient('a hang-up', /PROTOCOL_CONNECTION_LOST/, async () => pool(await serve((it) => it.end())).query('DO 1'));
  transient('a timeout', /PROTOCOL_SEQUENCE_TIMEOUT/, async () =>
    pool(await serve(() => {})).query({ sql: 'DO 1', timeout: 20 }),
  );
  transient('a full pool', /POOL_CONNLIMIT/, async () => {
    const full = pool(await serve(() => {}), { connectionLimit: 1, waitForConnections: false });
    await full.getConnection();
    await full.query('DO 1');
  });
  transient(...fails('ER_CON_COUNT_ERROR', 1040));
  transient(...fails('ER_LOCK_WAIT_TIMEOUT', 1205));
  transient(...fails('ER_QUERY_TIMEOUT', 3024));
  transient(...fails('max_statement_time', 1969, 'Query execution was interrupted (max_statement_time exceeded)'));
  refused(...fails('ER_ACCESS_DENIED_ERROR', 1045));
  refused(...fails('ER_TABLEACCESS_DENIED_ERROR', 1142));
  unknown(...fails('ER_PARSE_ERROR', 1064));
  unknown(...fails('ER_QUERY_INTERRUPTED', 1317));
});

// What @prisma/adapter-mariadb reports from MySQL, inside the error that the client makes of it.
describe("Prisma's MariaDB adapter", () => {
  const fails = (code: number, message: string, cause?: string) => () => {
    const reported = { kind: 'mysql', originalCode: String(code), code, message, cause };
    const meta = { driverAdapterError: new Error(message, { cause: reported }) };
    return Promise.reject(new PrismaClientKnownRequestError(message, { code: 'P2039', meta, clientVersion: '7' }));
  };
  const pool = (active: number) =>
    `pool failed to retrieve a connection from pool\n    (pool connections: active=${active} idle=0 limit=10)`;

  transient('the server is down', /pool/, fails(45028, pool(0), 'connect ECONNREFUSED 127.0.0.1:3306'));
  transient('a full pool', /pool/, fails(45028, pool(10)));
  transient('a statement timeout', /3024/, fails(3024, 'Query execution was interrupted'));
  refused('a wrong password', /pool/, fails(45028, pool(0), "(conn:12, no: 1045) Access denied for user 'app'"));
  refused('a privilege is missing', /1142/, fails(1142, "SELECT command denied to user 'app'"));
  unknown('an unknown database', /pool/, fails(45028, pool(0), "(conn:12, no: 1049) Unknown database 'typo'"));
});
