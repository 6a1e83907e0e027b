import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../../test/servers/redis.js';
import { STALE_AFTER_MS, type Weakness } from './libraries.js';
import { type Stage, settle } from './stage.js';

export interface Observation {
  readonly text: string;
  readonly safe: boolean;
}

export interface Scenario {
  readonly name: string;
  /** A library with an option against it is run a second time, with that option. */
  readonly weakness?: Weakness;
  run(stage: Stage): Promise<Observation>;
}

const PATIENCE_MS = 3000;
const PATIENCE = `${PATIENCE_MS / 1000} s`;

const safe = (text: string): Observation => ({ text, safe: true });
const unsafe = (text: string): Observation => ({ text, safe: false });
const countOf = (count: number, expected: number): Observation => ({
  text: count.toLocaleString('en-US'),
  safe: count === expected,
});

async function coldKey(stage: Stage): Promise<Observation> {
  const instances = await Promise.all([1, 2, 3, 4].map(() => stage.open()));
  stage.origin = () => sleep(500, 'old');
  const values = await Promise.all(instances.map((instance) => instance.get(stage.key)));
  assert.deepEqual(values, ['old', 'old', 'old', 'old']);
  return countOf(stage.loads, 1);
}

async function overtakenLoad(stage: Stage): Promise<Observation> {
  const [reader, writer] = await Promise.all([stage.open(), stage.open()]);
  let finishLoad = (_value: string) => {};
  stage.origin = () => new Promise((resolve) => (finishLoad = resolve));
  const read = reader.get(stage.key);
  await until('the load to begin', () => stage.loads > 0);
  stage.origin = () => 'new';
  await writer.delete(stage.key);
  await settle();
  finishLoad('old');
  await read;
  await settle();
  const values = [await writer.get(stage.key), await reader.get(stage.key)];
  return values.includes('old') ? unsafe('yes') : safe('no');
}

/** Each read is of another key, and is asked for over a pipe as soon as that key's delete has resolved. */
async function readsAfterDelete(stage: Stage): Promise<Observation> {
  const [readElsewhere, writer] = await Promise.all([stage.openElsewhere(), stage.open()]);
  const keys = Array.from({ length: 1000 }, (_, index) => `${stage.key}-${index}`);
  await stage.prime([writer], keys);
  await readElsewhere(keys);
  await settle();
  stage.origin = () => 'new';
  assert.ok((await readElsewhere(keys)).includes('old'), 'The reader cached nothing.');
  let old = 0;
  for (const key of keys) {
    await writer.delete(key);
    if ((await readElsewhere([key])).includes('old')) old++;
  }
  return countOf(old, 0);
}

async function lostMessage(stage: Stage): Promise<Observation> {
  if (stage.library.lacksBus) return unsafe('no bus');
  const relay = await stage.relay();
  const [reader, writer] = await Promise.all([stage.open({ port: relay.port }), stage.open()]);
  const control = `${stage.key}-control`;
  await stage.prime([writer, reader], [stage.key, control]);
  await settle();
  stage.origin = () => 'new';
  await writer.delete(control);
  await until('a delete to arrive while no message is lost', async () => (await reader.get(control)) === 'new');
  relay.orphan('subscribers');
  await writer.delete(stage.key);
  const first = await reader.get(stage.key);
  if (first === 'new') return safe('new value');
  await sleep(PATIENCE_MS);
  const later = await reader.get(stage.key);
  // A client cannot say goodbye on a connection that stays silent.
  relay.drop();
  return unsafe(later === 'old' ? `still old after ${PATIENCE}` : 'old at first');
}

async function hangingRedis(stage: Stage): Promise<Observation> {
  const relay = await stage.relay();
  const reader = await stage.open({ port: relay.port });
  relay.partition();
  const start = performance.now();
  const read = reader.get(stage.key).then(
    () => safe(`${((performance.now() - start) / 1000).toFixed(1)} s`),
    () => unsafe('rejects'),
  );
  return Promise.race([read, sleep(PATIENCE_MS, unsafe(`over ${PATIENCE}`))]);
}

async function refusedDelete(stage: Stage): Promise<Observation> {
  const writer = await stage.open();
  await stage.prime([writer]);
  await stage.redis.command('CONFIG', 'SET', 'min-replicas-to-write', '1');
  try {
    await assert.rejects(stage.redis.command('DEL', 'any'), /NOREPLICAS/);
    return await writer.delete(stage.key).then(
      (result) => (result === false ? safe('returns false') : unsafe('resolves')),
      () => safe('rejects'),
    );
  } finally {
    await stage.redis.command('CONFIG', 'SET', 'min-replicas-to-write', '0');
  }
}

/** The tag's keys go both before and after the invalidation: an index needs them before, and a version after. */
async function evictedTag(stage: Stage): Promise<Observation> {
  const { tagKeys } = stage.library;
  if (tagKeys === undefined) return safe('no tags');
  const writer = await stage.open({ tagged: true });
  let evicted = 0;
  async function readAfterInvalidation(key: string, evicting: boolean): Promise<unknown> {
    const evict = async () => {
      const keys = evicting ? await stage.redis.command<string[]>('KEYS', tagKeys as string) : [];
      if (keys.length > 0) evicted += await stage.redis.command<number>('DEL', ...keys);
    };
    stage.origin = () => 'old';
    await stage.prime([writer], [key]);
    await settle();
    stage.origin = () => 'new';
    await evict();
    await writer.invalidateTag?.();
    await evict();
    return (await stage.open({ tagged: true })).get(key);
  }
  // The other order would let the first invalidation's version stand in for the lost one.
  const value = await readAfterInvalidation(`${stage.key}-evicted`, true);
  assert.ok(evicted > 0, 'No key of the tag was found.');
  assert.equal(await readAfterInvalidation(`${stage.key}-control`, false), 'new', 'Tags do not work in this set-up.');
  return value === 'new' ? safe('new value') : unsafe('old value');
}

/** The read that starts the refresh may be stale by contract. The one judged begins after the origin has refused. */
async function staleAfterRefusal(stage: Stage): Promise<Observation> {
  if (!stage.library.hasStaleMode) return safe('no stale mode');
  const reader = await stage.open({ stale: true });
  await stage.prime([reader]);
  stage.origin = () => {
    throw Object.assign(new Error('Forbidden'), { status: 403 });
  };
  stage.loads = 0;
  await sleep(2 * STALE_AFTER_MS);
  assert.equal(await reader.get(stage.key), 'old', 'The stale mode is not on.');
  await until('the refresh', () => stage.loads > 0);
  await settle();
  return (await reader.get(stage.key).catch(() => 'refused')) === 'old' ? unsafe('yes') : safe('no');
}

async function dateThroughRedis(stage: Stage): Promise<Observation> {
  const writer = await stage.open();
  stage.origin = () => ({ at: new Date(0) });
  await stage.prime([writer]);
  stage.loads = 0;
  const { at } = (await (await stage.open()).get(stage.key)) as { at: unknown };
  assert.equal(stage.loads, 0, 'The value did not come from Redis.');
  return at instanceof Date ? safe('`Date`') : unsafe(typeof at);
}

export const scenarios: readonly Scenario[] = [
  { name: 'Loads for one cold key on four instances', run: coldKey },
  { name: 'A load that began before an invalidation is stored', run: overtakenLoad },
  { name: 'Old values in 1,000 reads, each after an awaited delete elsewhere', run: readsAfterDelete },
  { name: 'A read after the invalidation message is lost', run: lostMessage },
  { name: 'A miss while Redis hangs', weakness: 'hang', run: hangingRedis },
  { name: 'A delete while Redis refuses writes', weakness: 'refusal', run: refusedDelete },
  { name: "A read after a tag is invalidated and the tag's key is evicted", run: evictedTag },
  { name: 'Stale value served after a 403, stale mode on', run: staleAfterRefusal },
  { name: 'A `Date` through Redis', weakness: 'types', run: dateThroughRedis },
];
