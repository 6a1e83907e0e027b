import { expect, test, vi } from 'vitest';
import { vectorOf } from './formats.js';
import { latch, setUp, until } from './provider.js';

const model = 'test-embedder';

async function embedder(options = {}) {
  const world = await setUp(options);
  const embed = async (input, more = {}) =>
    (await world.openai.embeddings.create({ model, input, ...more })).data.map(({ embedding }) => embedding);
  return { ...world, embed, sent: () => world.provider.requests.map(({ body }) => body.input) };
}

const vectors = (...inputs: unknown[]) => inputs.map((input) => vectorOf(input));

test.each([undefined, 'float'] as const)('a batch sends only its misses, once each (%s)', async (encoding_format) => {
  const { openai, embed, sent, fetchFor, provider } = await embedder();
  expect(await embed('bb', { encoding_format })).toEqual(vectors('bb'));
  provider.next({ reversed: true });
  const input = ['a', 'bb', 'cccc', 'a'];
  const { data, response } = await openai.embeddings.create({ model, input, encoding_format }).withResponse();
  expect(data).toEqual({
    object: 'list',
    model,
    data: input.map((one, index) => ({ object: 'embedding', index, embedding: vectorOf(one) })),
    usage: { prompt_tokens: 5, total_tokens: 5 },
  });
  expect(response.headers.get('cache-status')).toBe('safehit; fwd=partial');
  expect(await embed(['cccc', 'a'], { encoding_format })).toEqual(vectors('cccc', 'a'));
  expect(sent()).toEqual(['bb', ['a', 'cccc']]);
  expect(fetchFor.stats().tokensSaved.embedding).toBe(3 + 5);
});

test('token ids are inputs too', async () => {
  const { embed, sent } = await embedder();
  expect(await embed([1, 2])).toEqual(vectors([1, 2]));
  expect(await embed([[3], [1, 2]])).toEqual(vectors([3], [1, 2]));
  expect(sent()).toEqual([[1, 2], [[3]]]);
});

test('another embedder of equal width, another width or another encoding is a miss', async () => {
  const { embed, sent } = await embedder();
  await embed('a');
  expect(await embed('a', { model: 'new-embedder' })).toEqual([vectorOf('a', 'new-embedder')]);
  await embed('a', { dimensions: 3 });
  expect(await embed('a', { encoding_format: 'float' })).toEqual(vectors('a'));
  expect(sent()).toHaveLength(4);
});

test('concurrent batches share the inputs that they have in common', async () => {
  const { embed, sent, provider } = await embedder();
  const held = latch();
  provider.next({ hold: held.promise });
  const first = embed(['a', 'b']);
  await until(() => sent().length === 1);
  const second = embed(['b', 'c']);
  await until(() => sent().length === 2);
  held.open();
  expect([await first, await second]).toEqual([vectors('a', 'b'), vectors('b', 'c')]);
  expect(sent()).toEqual([['a', 'b'], ['c']]);
});

test("a bad input fails its own caller with the provider's error, and no other", async () => {
  const { embed, sent, provider, cache } = await embedder();
  const held = latch();
  provider.next({ hold: held.promise, reply: { status: 400, body: '{"error":{"message":"Too long"}}' } });
  const guilty = embed(['a', 'too long']).catch((error) => error);
  await until(() => sent().length === 1);
  const innocent = embed(['a']);
  await until(() => cache.stats().waiters === 3);
  held.open();
  expect(await guilty).toMatchObject({ status: 400, message: '400 Too long' });
  expect(await innocent).toEqual(vectors('a'));
});

test.each(
  [
    [{ index: 0, embedding: [1] }],
    [0, 0].map((index) => ({ index, embedding: [1] })),
    [0, 2].map((index) => ({ index, embedding: [1] })),
    [0, 1].map((index) => ({ index, embedding: [null] })),
  ].map((data) => ({ data })),
)('an answer that cannot be split by input is not stored: %j', async (answer) => {
  const { embed, provider, cache } = await embedder();
  provider.next({ reply: { status: 200, body: JSON.stringify(answer) } });
  expect(await embed(['a', 'b'])).toEqual(vectors('a', 'b'));
  expect(cache.stats().entries).toBe(0);
});

test('inputs that shape each other are not split', async () => {
  const { post } = await embedder();
  const status = await post('/embeddings', { model, input: ['a', 'b'], late_chunking: true });
  expect(status).toBe('safehit; fwd=bypass; detail=batch-dependent');
});

test('a full batch is one call, and asks the authority before and after it', async () => {
  const revisions = vi.fn(async () => 1);
  const { embed, sent } = await embedder({ revisions });
  const input = Array.from({ length: 2048 }, (_, index) => `text ${index}`);
  expect(await embed(input)).toEqual(vectors(...input));
  expect(sent()).toHaveLength(1);
  expect(revisions).toHaveBeenCalledTimes(2);
});

test('vectors made while the revision moved are made again', async () => {
  let revision = 1;
  const { embed, sent, provider } = await embedder({ revisions: () => revision });
  const held = latch();
  provider.next({ hold: held.promise });
  const pending = embed(['a', 'b']);
  await until(() => sent().length === 1);
  revision++;
  held.open();
  await pending;
  expect(sent()).toEqual(Array(2).fill(['a', 'b']));
});
