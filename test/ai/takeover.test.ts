import { expect, test } from 'vitest';
import { ASK, collect, HIT, latch, setUp, until } from './provider.js';

const CALLS = {
  answers: ({ openai }, options) => openai.chat.completions.create(ASK, options),
  embeddings: ({ openai }, options) => openai.embeddings.create({ model: 'embedder', input: ['a'] }, options),
};

test.each(['answers', 'embeddings'])('%s: newcomers go around a silent call that a caller gave up on', async (kind) => {
  const world = await setUp();
  const { provider, cache } = world;
  const call = (options = {}) => CALLS[kind](world, options).withResponse();
  const [silence, second] = [latch(), latch()];
  provider.next({ hold: silence.promise }, { hold: second.promise });
  const controller = new AbortController();
  const [impatient, patient] = [call({ signal: controller.signal }), call()];
  await until(() => provider.requests.length === 1 && cache.stats().waiters === 2);
  controller.abort();
  await expect(impatient).rejects.toThrow('aborted');

  const newcomers = Promise.all([call(), call()]);
  await until(() => cache.stats().waiters === 3);
  second.open();
  const [{ data }] = await newcomers;
  expect(provider.requests).toHaveLength(2);

  silence.open();
  await patient;
  const last = await call();
  expect(last.response.headers.get('cache-status')).toBe(HIT);
  expect(last.data.choices ?? last.data.data).toEqual(data.choices ?? data.data);
  expect(provider.requests).toHaveLength(2);
});

test('a stream that has begun is still joined after a listener leaves', async () => {
  const { provider, openai, cache } = await setUp();
  const rest = latch();
  provider.next({ hold: rest.promise });
  const open = () => openai.chat.completions.create({ ...ASK, stream: true });
  const [leaving, staying] = [await open(), await open()];
  for await (const _ of leaving) break;
  await until(() => cache.stats().waiters === 1);
  const late = await open();
  rest.open();
  expect(await collect(late)).toEqual(await collect(staying));
  expect(provider.requests).toHaveLength(1);
});
