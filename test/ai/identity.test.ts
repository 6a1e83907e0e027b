import { Agent } from 'undici';
import { expect, onTestFinished, test } from 'vitest';
import { modelFetch } from '../../src/adapters/ai/index.js';
import { openGate } from '../../src/adapters/ai/semantic/semantic.fixture.js';
import { ASK, clients, HIT, openCache, STORED, setUp, startProvider, until } from './provider.js';

const CHAT = '/chat/completions';
const withPart = (part: object) => ({ messages: [{ role: 'user', content: [{ type: 'text', text: 'Hello' }, part] }] });
const image = (url: string) => withPart({ type: 'image_url', image_url: { url } });
const tool = (properties: object) => ({
  tools: [{ type: 'function', function: { name: 'weather', parameters: { type: 'object', properties } } }],
});

test('every field is identity, known or not, and unset is not 0', async () => {
  const { post } = await setUp({ sampling: 'reuse' });
  const variants = [
    {},
    image('data:image/png;base64,AAAA'),
    image('data:image/png;base64,AAAB'),
    { model: 'other-model' },
    tool({ city: {}, day: {} }),
    tool({ day: {}, city: {} }),
    tool({ city: {} }),
    { ...tool({ city: {} }), tool_choice: 'required' },
    { temperature: undefined },
    { temperature: 0.5 },
    { max_tokens: 0 },
    { max_tokens: null },
    { max_tokens: 10 },
    { never_heard_of: 1 },
    { never_heard_of: '1' },
    { user: '\ud800' },
    { user: '\ud801' },
    { stream: true },
  ];
  for (const status of [STORED, HIT]) {
    for (const variant of variants) {
      const first = variant.stream ? 'safehit; fwd=miss' : STORED;
      expect(await post(CHAT, { ...ASK, ...variant }), JSON.stringify(variant)).toBe(status === HIT ? HIT : first);
    }
  }
});

test('spacing and the order of parameters do not matter, but what JSON.parse loses does', async () => {
  const { post } = await setUp();
  await post(CHAT, ASK);
  const reordered = { messages: [{ content: 'Hello', role: 'user' }], temperature: 0, model: ASK.model };
  expect(await post(CHAT, JSON.stringify(reordered, null, 2))).toBe(HIT);
  const extras = ['"seed":9007199254740992', '"seed":9007199254740993', '"x":{"1":0,"2":0}', '"x":{"2":0,"1":0}'];
  for (const extra of extras) expect(await post(CHAT, `{${extra},${JSON.stringify(ASK).slice(1)}`)).toBe(STORED);
});

test('two tenants, two keys and two endpoints share nothing', async () => {
  const { provider, fetchFor, fetch } = await setUp();
  const other = await startProvider();
  const callers = [
    clients(provider.url, fetch),
    clients(provider.url, fetchFor({ tenant: 'globex' })),
    clients(provider.url, fetch, 'key-2'),
    clients(other.url, fetch),
  ];
  for (const { openai, anthropic } of [...callers, ...callers]) {
    await openai.chat.completions.create(ASK);
    await openai.embeddings.create({ model: 'test-embedder', input: 'Hello' });
    await anthropic.messages.create({ ...ASK, max_tokens: 100 });
  }
  expect([provider.requests.length, other.requests.length]).toEqual([9, 3]);
});

test.each([
  [undefined, 4],
  ['billing', 2],
])('a dispatcher, which may hold a certificate, is identity unless the account is %s', async (account, calls) => {
  const { provider, openai } = await setUp({ account });
  const dispatchers = [new Agent(), new Agent()];
  onTestFinished(async () => void (await Promise.all(dispatchers.map((dispatcher) => dispatcher.close()))));
  for (const dispatcher of [...dispatchers, ...dispatchers]) {
    const client = openai.withOptions({ fetchOptions: { dispatcher } });
    await client.chat.completions.create(ASK);
    await client.embeddings.create({ model: 'test-embedder', input: 'Hello' });
  }
  expect(provider.requests).toHaveLength(calls);
});

test.each([
  ['text', (body) => body],
  ['bytes', (body) => Buffer.from(body)],
])('inherited options are sent and are identity, with a body of %s', async (_, encode) => {
  const provider = await startProvider();
  const sent: unknown[] = [];
  const upstream = (url, { unix, ...init }) => {
    sent.push([init.method, unix]);
    return fetch(url, init);
  };
  const call = modelFetch(openCache(), { name: 'model', scope: 'public', ttl: '1h', fetch: upstream })({});
  const options = {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: encode(JSON.stringify(ASK)),
  };
  for (const unix of ['a', 'b', 'a'])
    await (await call(`${provider.url}/v1${CHAT}`, Object.create({ ...options, unix }))).text();
  expect(sent).toEqual([
    ['POST', 'a'],
    ['POST', 'b'],
  ]);
});

test('two principals who ask in the same words get their own answers', async () => {
  const provider = await startProvider();
  const fetchFor = modelFetch(openCache(), { name: 'model', scope: 'principal', ttl: '1h' });
  const answers: unknown[] = [];
  for (const principal of ['u1', 'u2', 'u1']) {
    const { openai } = clients(provider.url, fetchFor({ tenant: 'acme', principal }));
    answers.push((await openai.chat.completions.create(ASK)).choices[0].message.content);
  }
  expect(answers).toEqual(['answer 1', 'answer 2', 'answer 1']);
});

test('headers and the query are identity, apart from tracing', async () => {
  const { post } = await setUp();
  await post(CHAT, ASK);
  for (const name of ['anthropic-beta', 'openai-project', 'api-key', 'x-never-heard-of']) {
    expect(await post(CHAT, ASK, { [name]: '1' })).toBe(STORED);
  }
  expect(await post(`${CHAT}?api-version=2`, ASK)).toBe(STORED);
  expect(await post(CHAT, ASK, { traceparent: '00-1', 'User-Agent': 'x', 'X-Stainless-OS': 'Linux' })).toBe(HIT);
});

test('headers are the same in any case and order, and as a record or a Headers', async () => {
  const { post } = await setUp();
  await post(CHAT, ASK, { 'X-B': ' 2', 'x-a': '1' });
  for (const headers of [{ 'x-a': '1', 'x-b': '2' }, new Headers({ 'x-b': '2', 'x-a': '1' })]) {
    expect(await post(CHAT, ASK, headers)).toBe(HIT);
  }
  expect(await post(CHAT, ASK, { 'Cache-Control': 'max-age=0', 'cache-control': 'no-store' })).toContain('requested');
});

test('revisions and tags reach answers and embeddings', async () => {
  let revision = 1;
  const { post, cache } = await setUp({ revisions: () => revision, tags: ({ tenant }) => [`prompts:${tenant}`] });
  const both = async () => [await post(CHAT, ASK), await post('/embeddings', { model: 'm', input: 'a' })];
  await both();
  expect(await both()).toEqual([HIT, HIT]);
  revision++;
  expect(await both()).toEqual(['safehit; fwd=miss; stored; detail=revision-changed', 'safehit; fwd=miss']);
  await cache.invalidate({ tags: ['prompts:acme'] });
  expect(await both()).not.toContain(HIT);
});

test.each([
  ['sampled', CHAT, { temperature: undefined }],
  ['sampled', CHAT, { temperature: 0.7, seed: 1 }],
  ['server-state', CHAT, { store: true }],
  ['server-state', CHAT, withPart({ type: 'file', file: { file_id: 'file-1' } })],
  ['server-state', '/responses', { previous_response_id: 'resp_1' }],
  ['server-state', CHAT, { modalities: ['text', 'audio'], audio: { voice: 'alloy', format: 'wav' } }],
  ['server-state', '/responses', { store: undefined }],
  ['server-state', '/responses', { store: null }],
  ['server-state', '/responses', { conversation: 'conv_1' }],
  ['server-state', '/responses', { background: true }],
  ['server-state', '/responses', { prompt: { id: 'pmpt_1' } }],
  ['server-state', '/responses', { input: [{ type: 'item_reference', id: 'msg_1' }] }],
  ['server-state', '/responses', { input: [{ id: 'msg_1' }] }],
  ['server-state', '/messages', { container: 'container_1' }],
  ['server-state', '/messages', { thread: { type: 'create' } }],
  ['hosted-tool', CHAT, { web_search_options: {} }],
  ['hosted-tool', CHAT, { model: 'gpt-4o-search-preview' }],
  ['hosted-tool', '/responses', { model: 'o3-deep-research' }],
  ['hosted-tool', '/responses', { tools: [{ type: 'file_search' }] }],
  ['hosted-tool', '/responses', { tools: [{ type: 'never_heard_of' }] }],
  ['hosted-tool', '/messages', { tools: [{ type: 'web_search_20250305', name: 'web_search' }] }],
  ['hosted-tool', '/messages', { mcp_servers: [{ type: 'url' }] }],
  ['remote-content', CHAT, image('http://127.0.0.1/webcam.png')],
  ['remote-content', '/messages', withPart({ type: 'image', source: { type: 'url', url: 'http://127.0.0.1/a.png' } })],
  ['unreadable', CHAT, { deep: JSON.parse(`${'['.repeat(500)}${']'.repeat(500)}`) }],
  ['unreadable', '/threads/1/messages', { messages: undefined, role: 'user', content: 'Hello' }],
])('bypasses as %s: %s #%#', async (reason, path, more) => {
  const { post, provider, fetchFor } = await setUp();
  const statuses = await Promise.all([1, 2].map(() => post(path, { ...ASK, store: false, ...more })));
  expect(statuses).toEqual(Array(2).fill(`safehit; fwd=bypass; detail=${reason}`));
  expect(provider.requests).toHaveLength(2);
  expect(fetchFor.stats()).toMatchObject({ bypasses: { [reason]: 2 }, answers: { bypasses: 2, entries: 0 } });
});

test("tools that the caller runs, and a tool call's arguments, are no reason to bypass", async () => {
  const { post } = await setUp();
  const tools = [{ name: 'weather', input_schema: {} }, { type: 'bash_20250124' }];
  const used = withPart({ type: 'tool_use', id: 'toolu_1', name: 'open', input: { file_id: 'f', image_url: 'u' } });
  expect(await post('/messages', { ...ASK, tools, ...used })).toBe(STORED);
  expect(await post('/responses', { ...ASK, store: false, previous_response_id: null })).toBe(STORED);
  expect(await post(CHAT, { ...ASK, model: 'nousresearch/hermes-4-70b' })).toBe(STORED);
});

test('a caller can ask for a fresh answer, and other endpoints pass untouched', async () => {
  const { post } = await setUp();
  await post(CHAT, ASK);
  expect(await post(CHAT, ASK, { 'cache-control': 'no-store' })).toBe('safehit; fwd=bypass; detail=requested');
  expect(await post('/messages/count_tokens', ASK)).toBeNull();
});

test('a Request object and a body of bytes have the same identity as text', async () => {
  const { provider, fetch } = await setUp();
  const url = `${provider.url}/v1${CHAT}`;
  const init = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(ASK) };
  expect(await (await fetch(new Request(url, init))).text()).toContain('answer 1');
  expect(await (await fetch(new URL(url), { ...init, body: Buffer.from(init.body) })).text()).toContain('answer 1');
  expect(await (await fetch(url, init)).text()).toContain('answer 1');
});

test('a wrong scope or option is refused at once', async () => {
  const { fetchFor, cache } = await setUp();
  expect(() => fetchFor()).toThrow('the field tenant is missing');
  expect(() => fetchFor({ tenant: '' })).toThrow('non-empty');
  expect(() => fetchFor({ tenant: 'acme', principal: 'u1' })).toThrow("the scope 'tenant' takes { tenant }");
  const options = { name: 'other', scope: 'public', ttl: '1h' } as const;
  expect(() => modelFetch(cache, { ...options, sampling: true })).toThrow("one of 'bypass', 'reuse'");
  expect(() => modelFetch(cache, { ...options, sample: 'reuse' })).toThrow('Did you mean sampling?');
  expect(() => modelFetch(cache, { ...options, scope: undefined })).toThrow('scope must be one of');
  expect(modelFetch(cache, options)()).toBeTypeOf('function');
});

test('a wrong ignore, validate or id is refused', async () => {
  const { fetchFor, cache } = await setUp();
  const making = (more: object) => () => modelFetch(cache, { name: 'other', scope: 'public', ttl: '1h', ...more });
  expect(making({ ignore: ['user'] })).toThrow('ignore: the options must be an object');
  expect(making({ ignore: { headers: 'x-id' } })).toThrow('ignore.headers must be an array of names');
  expect(making({ ignore: { parameters: ['messages'] } })).toThrow('messages, which shapes the answer');
  expect(making({ validate: true })).toThrow('validate must be a function');
  await expect(fetchFor.invalidate({ tenant: 'acme' })).rejects.toThrow("the provider's id");
  await expect(fetchFor.invalidate({ id: 'msg_1' })).rejects.toThrow('tenant is missing');
});

test('semantic reuse leaves alone a call with other instructions, earlier turns, an image or tools', async () => {
  const { post, fetchFor } = await setUp({ prose: true, semantic: { calibration: openGate(), sample: 0 } });
  const system = (content: string) => ({ role: 'system', content });
  const user = (content: unknown) => ({ role: 'user', content });
  const picture = { type: 'image_url', image_url: { url: 'data:image/png;base64,AAAA' } };
  const [first, second] = ['How do I renew my parking permit?', 'How can I renew my parking permit?'];
  const plain = (question: string) => ({ messages: [system('Be brief.'), user(question)] });
  await post(CHAT, { ...ASK, ...plain(first) });
  await until(() => fetchFor.stats().semantic.indexed === 1);
  for (const more of [{ messages: [system('Be kind.'), user(second)] }, { model: 'other-model' }, { max_tokens: 9 }]) {
    expect(await post(CHAT, { ...ASK, ...plain(second), ...more })).toBe(STORED);
  }
  for (const call of [
    (question: string) => ({ messages: [user('Hi'), { role: 'assistant', content: 'Hello' }, user(question)] }),
    (question: string) => ({ messages: [user([{ type: 'text', text: question }, picture])] }),
    (question: string) => ({ ...plain(question), ...tool({}) }),
  ]) {
    for (const question of [first, second]) expect(await post(CHAT, { ...ASK, ...call(question) })).toBe(STORED);
  }
  expect(await post(CHAT, { ...ASK, ...plain(second) })).toBe('safehit; hit; detail=semantic');
});

test('the spelling, order and padding of headers do not count', async () => {
  const { post } = await setUp();
  await post('/chat/completions', ASK, { 'x-a': '1', 'x-b': '2' });
  for (const headers of [
    { 'x-b': '2', 'x-a': '1' },
    { 'X-A': '1', 'x-b': '2' },
    { 'x-a': ' 1', 'x-b': '2\t' },
  ]) {
    expect(await post('/chat/completions', ASK, headers)).toBe(HIT);
  }
});
