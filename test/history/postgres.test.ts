// The history checker, with the log in PostgreSQL.
import { expect, test } from 'vitest';
import { startPostgres } from '../servers/postgres.js';
import { startPooler } from '../servers/postgres-pooler.js';
import { startRedis } from '../servers/redis.js';
import { startRelay } from '../servers/redis-relay.js';
import { Fleet } from './fleet.fixture.js';

test('no unsafe hit and no hung read through a freeze, a partition, a crash, a failover and a pooler', {
  timeout: 180_000,
}, async (context) => {
  const [redis, postgres] = await Promise.all([startRedis(), startPostgres({ fsync: 'off' })]);
  const [standby, ...addresses] = await Promise.all([
    postgres.standby(),
    ...[0, 1, 2].map(() => startRelay(postgres.port)),
  ]);
  const pooler = await startPooler(standby);
  context.onTestFinished(
    async () =>
      void (await Promise.all([pooler, redis, postgres, standby, ...addresses].map((server) => server.stop()))),
  );
  const fleet = new Fleet(context);
  // With memory and values, with memory alone, and with values alone.
  const kinds = [{ url: redis.url }, {}, { url: redis.url, memory: false }];
  const [first, second] = await Promise.all(
    addresses.map(({ port }, index) =>
      fleet.start({ logUrl: `postgres://postgres@127.0.0.1:${port}/postgres`, ...kinds[index] }),
    ),
  );
  await fleet.progress();

  await fleet.without(
    second,
    () => second.kill('SIGSTOP'),
    () => second.kill('SIGCONT'),
  );
  await fleet.without(first, () => addresses[0].partition('replies'), addresses[0].heal);

  // Redis comes back with entries that have been invalidated since.
  await redis.command('SAVE');
  await redis.kill();
  await fleet.progress([first, second]);
  await redis.restart();
  await fleet.progress();

  await postgres.restart();
  await fleet.progress();

  await postgres.crash();
  await standby.promote();
  for (const address of addresses) address.retarget(standby.port);
  await fleet.start({ logUrl: pooler.url, url: redis.url, version: 2 });
  await fleet.progress();
  expect(await fleet.verdict()).toEqual({ unsafe: [], hung: [] });
});
