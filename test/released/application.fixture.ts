// One application, run twice: by a release to write the samples, and by today's code to read them. It takes the
// package as an argument and uses public names only. Changing what it defines or asks for orphans the samples.

const SECRET = 'the secret of the samples';
export const VARIANTS = { plain: {}, secret: { secret: SECRET } };

const ttl = '20000d';
const tenant = 'acme';

class Money {
  constructor(readonly cents: bigint) {}
}

/** One of each kind that JSON cannot hold. */
export function taggedValue(by: string) {
  const shared = { by };
  return {
    ...{ at: new Date(86_400_000), big: 2n ** 70n, odd: [Number.NaN, -0, -Infinity, undefined], text: 'é \ud800' },
    ...{ map: new Map([[1, shared]]), set: new Set(['a']), shared, price: new Money(1990n) },
    ...{ bytes: Buffer.from([0, 255]), floats: new Float32Array([0.5, -2]) },
  };
}

/** `by` goes into every value, so an answer shows which run loaded it. No request leaves the process. */
export function openApplication({ core, http, ai }, store: unknown, by: string) {
  const classes = [{ name: 'Money', type: Money, encode: (it) => it.cents, decode: (cents) => new Money(cents) }];
  const cache = core.createCache({ namespace: 'shop', classes, ...(store ? { store } : {}) });
  const origin = { loads: 0, revision: 1, denied: [] as string[] };
  const loaded = (value) => {
    origin.loads++;
    return value;
  };
  const define = (name: string, options: object) =>
    cache.define({ name, scope: 'tenant', key: ['id'], ttl, load: () => loaded({ name, by }), ...options });

  const plain = define('plain', { scope: 'public', version: 2, tags: ({ id }) => [`item:${id}`] });
  const tagged = define('tagged', { load: () => loaded(taggedValue(by)) });
  const absent = define('absent', { negativeTtl: ttl, load: () => loaded(by === 'release' ? null : by) });
  const personal = define('personal', { scope: 'principal', key: ['id', 'page?'], resource: ['id'] });
  const sorted = define('sorted', { key: ['order', 'since'] });
  const revised = define('revised', { revisions: () => ({ row: origin.revision, schema: 'a b' }) });
  const nested = define('nested', {
    load: async (args, ctx) => {
      ctx.addTags(['added']);
      return loaded({ by, inner: await ctx.get(revised, args) });
    },
  });

  const headers = { 'cache-control': 'public, max-age=2000000000', etag: '"1"', vary: 'accept-language' };
  const page = async () => loaded(new Response(`page by ${by}`, { headers: { ...headers, 'cache-tag': 'pages' } }));
  const handle = http.cacheHandler(cache, page, { name: 'pages' });
  // The upgrade step for a custom fetch. Release 0.1.0 has no such option.
  const vouched = by === 'today' && { sameForEveryone: true };
  const fetchPage = http.cachedFetch(cache, { name: 'fetched', fetch: page, ...vouched });
  const english = { headers: { 'accept-language': 'en' } };
  const seen = async (answer) => {
    const response = await answer;
    return [response.status, response.headers.get('etag'), await response.text()];
  };

  async function provider(url, init) {
    const { input, stream } = await new Request(url, init).json();
    const usage = { prompt_tokens: 2, total_tokens: 3 };
    const head = { id: 'c1', model: 'm', usage };
    const message = { role: 'assistant', content: `answer by ${by}` };
    origin.loads++;
    if (input) {
      const data = input.map((_, index) => ({ object: 'embedding', index, embedding: [by.length, 0.5] }));
      return Response.json({ object: 'list', model: 'e', data, usage });
    }
    if (!stream) return Response.json({ ...head, choices: [{ index: 0, message, finish_reason: 'stop' }] });
    const event = JSON.stringify({ ...head, choices: [{ index: 0, delta: message, finish_reason: 'stop' }] });
    return new Response(`data: ${event}\n\ndata: [DONE]\n\n`, { headers: { 'content-type': 'text/event-stream' } });
  }
  const models = ai.modelFetch(cache, { name: 'model', scope: 'tenant', ttl, fetch: provider });
  const post = (path: string, body: object) =>
    models({ tenant })(`https://models.test/v1/${path}`, {
      method: 'POST',
      headers: { authorization: 'Bearer sample', 'content-type': 'application/json' },
      body: JSON.stringify(body),
    });
  const chat = { model: 'm', temperature: 0, messages: [{ role: 'user', content: 'Hello' }] };

  const middlewares = ai.modelMiddleware(cache, { name: 'sdk', scope: 'tenant', ttl, account: 'main' });
  const model = {
    ...{ specificationVersion: 'v3', provider: 'sample', modelId: 'm' },
    doGenerate: async () =>
      loaded({
        content: [{ type: 'text', text: `answer by ${by}` }],
        finishReason: { unified: 'stop', raw: 'stop' },
        usage: { inputTokens: { total: 2 }, outputTokens: { total: 1 } },
        warnings: [],
      }),
    doEmbed: async ({ values }) => loaded({ embeddings: values.map(() => [by.length, 0.1]), warnings: [] }),
  };
  const prompt = [{ role: 'user', content: [{ type: 'text', text: 'Hello' }] }];

  const rag = ai.defineRag(cache, {
    ...{ name: 'help', scope: 'principal', ttl },
    revisions: () => ({
      ...{ corpus: 1, permission: 1, policy: 1, model: 1, tools: 1, outputSchema: 1 },
      pipeline: { embedder: 1, retriever: 1, reranker: 1, packer: 1 },
    }),
    permit: ({ ids }) => ids.filter((id) => !origin.denied.includes(id)),
    read: ({ ids }) => ids.map((id) => ({ id, text: `chunk ${id}` })),
    embed: () => loaded(new Float32Array([1, 2])),
    retrieve: () => loaded(['a', 'b']),
    rerank: ({ chunks }) => loaded(chunks.map(({ id }) => id)),
    pack: ({ chunks }) => loaded(chunks.map(({ text }) => text).join()),
    answer: ({ pack }) => loaded({ text: `${pack} by ${by}`, citations: ['b'] }),
  });

  const since = new Date(0);
  const reads = {
    plain: () => plain.get({ id: 1 }),
    other: () => plain.get({ id: 'é 2' }),
    tagged: () => tagged.get({ tenant, id: 1 }),
    absent: () => absent.get({ tenant, id: 1 }),
    personal: () => personal.get({ tenant, principal: 'ada', id: 1, page: 2 }),
    sorted: () => sorted.get({ tenant, order: { name: 1, price: [-1, null] }, since }),
    revised: () => revised.get({ tenant, id: 1 }),
    nested: () => nested.get({ tenant, id: 1 }),
    handled: () => seen(handle(new Request('https://shop.test/page?a=1', english))),
    fetched: () => seen(fetchPage('https://api.test/page', english)),
    chat: async () => (await post('chat/completions', chat)).text(),
    stream: async () => (await post('chat/completions', { ...chat, stream: true })).text(),
    embeddings: async () => (await (await post('embeddings', { model: 'e', input: ['a', 'b'] })).json()).data,
    sdkAnswer: async () =>
      (await middlewares({ tenant }).wrapGenerate({ model, params: { prompt, temperature: 0 } })).content,
    sdkEmbeddings: async () =>
      (await middlewares({ tenant }).wrapEmbed({ model, params: { values: ['a'] } })).embeddings,
    rag: async () => (await rag.ask({ tenant, principal: 'bob', query: 'Why?' })).answer,
  };
  return { cache, origin, reads, plain, tagged, personal, sorted, revised, models, middlewares, rag };
}
