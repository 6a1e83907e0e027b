// What stands between cachedFetch and the network, and what it may do to a request.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { createServer } from 'node:http';
import { Agent, type Dispatcher, Pool, setGlobalDispatcher } from 'undici';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { cachedFetch } from '../../src/adapters/http/index.js';
import { createCache } from '../../src/index.js';
import { latch, listen, SHARED, start, until } from './ways.fixture.js';

/** What is done to the current user's request. */
type Change = () => { headers?: Record<string, string>; query?: string };

const UNMARKED = { 'cache-control': 'max-age=60' };

function patchFetch(patch: (own: typeof fetch) => typeof fetch): void {
  const own = globalThis.fetch;
  onTestFinished(() => void Object.assign(globalThis, { fetch: own }));
  globalThis.fetch = patch(own);
}

function useDispatcher(dispatcher: Dispatcher): void {
  // Not the one from before: on Node 26 this undici sees only a wrapper around it.
  onTestFinished(() => setGlobalDispatcher(new Agent()));
  setGlobalDispatcher(dispatcher);
}

function useSubscriber(change: Change): () => void {
  const subscriber = ({ request }) => {
    for (const line of Object.entries(change().headers ?? {})) request.addHeader(...line);
    request.path += change().query ?? '';
  };
  const stop = () => void unsubscribe('undici:request:create', subscriber);
  subscribe('undici:request:create', subscriber);
  onTestFinished(stop);
  return stop;
}

const wrap = (own, change: Change) => (to, init) => own(to + (change().query ?? ''), { ...init, ...change() });
const edit = (options, change: Change) => ({ ...options, ...change(), query: null, path: `/${change().query ?? ''}` });
const intercept = (dispatcher, change: Change) =>
  dispatcher.compose((next) => (options, handler) => next(edit(options, change), handler));

/** Each installs itself, and may return options for `cachedFetch`. */
const MEDDLERS: Record<string, (change: Change) => unknown> = {
  'the fetch option': (change) => ({ fetch: wrap(fetch, change) }),
  'a function in place of fetch': (change) => patchFetch((own) => wrap(own, change)),
  'a proxy around fetch': (change) =>
    patchFetch((own) => new Proxy(own, { apply: (_, __, [to, init]) => wrap(own, change)(to, init) })),
  'an interceptor of the global dispatcher': (change) => useDispatcher(intercept(new Agent(), change)),
  'a global dispatcher of its own class': (change) => {
    class Signing extends Agent {
      override dispatch(options, handler) {
        return super.dispatch(edit(options, change), handler);
      }
    }
    useDispatcher(new Signing());
  },
  "a global dispatcher whose class has the name of undici's": (change) => {
    class Namesake extends Agent {
      static override name = 'Agent';
      override dispatch(options, handler) {
        return super.dispatch(edit(options, change), handler);
      }
    }
    useDispatcher(new Namesake());
  },
  "an agent's factory": (change) => useDispatcher(new Agent({ factory: (to) => intercept(new Pool(to), change) })),
  'a diagnostics subscriber': (change) => void useSubscriber(change),
};

async function service(fields: Record<string, string>, before?: (calls: number) => unknown) {
  let calls = 0;
  const url = await listen(
    createServer(async (req, res) => {
      const body = `${req.headers.authorization} ${req.url} ${++calls}`;
      await before?.(calls);
      res.writeHead(200, fields).end(body);
    }),
  );
  return Object.assign(async (get, path = '/') => (await get(url + path)).text(), { url, calls: () => calls });
}

function warnings(): () => string[] {
  const spy = vi.spyOn(process, 'emitWarning').mockImplementation(() => {});
  onTestFinished(() => spy.mockRestore());
  return () => spy.mock.calls.flatMap(([message, { code }]) => (code === 'SAFEHIT_FETCH_BYPASSED' ? message : []));
}

describe.each(Object.entries(MEDDLERS))('%s', (_, install) => {
  test.each([
    [UNMARKED, { headers: { authorization: 'ann' } }, 'ann / 2'],
    [{ ...SHARED, vary: 'authorization' }, { headers: { authorization: 'ann' } }, 'ann / 2'],
    [SHARED, { query: '?shop=a' }, 'undefined /?shop=a 2'],
  ])('gives no user the anonymous response, nor the reverse: %o, %o', async (fields, ofUser, expected) => {
    const read = await service(fields);
    const warned = warnings();
    let change = {};
    const get = cachedFetch(createCache(), install(() => change) ?? {});
    expect(await read(get)).toBe('undefined / 1');
    change = ofUser;
    expect(await read(get)).toBe(expected);
    change = {};
    expect(await read(get)).toBe('undefined / 3');
    expect((await get(read.url)).headers.get('cache-status')).toBe('safehit; fwd=bypass; detail=transport');
    expect(warned()).toEqual([expect.stringContaining('sameForEveryone')]);
  });

  test('keeps responses for one principal, and for all once it is vouched for', async () => {
    const read = await service(UNMARKED);
    const warned = warnings();
    const options = install(() => ({ headers: { authorization: 'service' } }));
    const own = cachedFetch(createCache(), options ?? {}).as({ tenant: 'acme', principal: 'ann' });
    const vouched = cachedFetch(createCache(), { ...options, sameForEveryone: true });
    const texts = [await read(own), await read(own), await read(vouched), await read(vouched)];
    expect(texts).toEqual(['service / 1', 'service / 1', 'service / 2', 'service / 2']);
    expect(warned()).toEqual([]);
  });

  test('a link that works once is asked for once, wherever it leads', async () => {
    const away = await service({});
    let uses = 0;
    const url = await listen(createServer((_, res) => res.writeHead(uses++ ? 410 : 302, { location: away.url }).end()));
    const { fetch: own } = globalThis;
    const options = install(() => ({}));
    const get = cachedFetch(createCache(), { ...options, sameForEveryone: true });
    // A wrapper has to start again to reach another origin, unless the cache is told to keep out.
    const init = options || globalThis.fetch !== own ? { cache: 'no-store' } : {};
    expect([await (await get(url, init)).text(), uses]).toEqual(['undefined / 1', 1]);
  });

  test('only-if-cached does not reach the origin', async () => {
    const read = await service(SHARED);
    warnings();
    const get = cachedFetch(createCache(), install(() => ({})) ?? {});
    expect([(await get(read.url, { cache: 'only-if-cached' })).status, read.calls()]).toEqual([504, 0]);
  });
});

test('a Request may hide a dispatcher, so it is shared only if it is vouched for', async () => {
  const [read, other] = [await service(SHARED), await service({ ...SHARED, 'x-server': 'other' })];
  const warned = warnings();
  const get = cachedFetch(createCache());
  await read(get);
  const dispatcher = new Agent().compose((next) => (options, to) => next({ ...options, origin: other.url }, to));
  expect((await get(new Request(read.url, { dispatcher }))).headers.get('x-server')).toBe('other');
  expect(warned()).toEqual([expect.stringContaining('Request object')]);
  const vouched = cachedFetch(createCache(), { sameForEveryone: true });
  for (const _ of [1, 2]) expect(await read((url) => vouched(new Request(url)))).toBe('undefined / 2');
});

test('sameForEveryone: false shares nothing, warns of nothing, and lets writes invalidate', async () => {
  const read = await service(SHARED);
  const warned = warnings();
  const get = cachedFetch(createCache(), { sameForEveryone: false });
  const own = get.as({ tenant: 'acme', principal: 'ann' });
  const texts = [await read(get), await read(get), await read(own), await read(own)];
  await read((url) => get(url, { method: 'POST' }));
  expect([...texts, await read(own)].map((body) => body.at(-1))).toEqual(['1', '2', '3', '3', '5']);
  expect(warned()).toEqual([]);
  expect(() => cachedFetch(createCache(), { sameForEveryone: 'yes' })).toThrow(/sameForEveryone/);
});

test.each([
  [{}, true],
  [{ connections: 4, allowH2: false, connect: { timeout: 5000 } }, true],
  [{ connect: { cert: Buffer.from('certificate') } }, false],
  [{ connect: { servername: 'a.example' } }, false],
  [{ connect: { lookup() {} } }, false],
])('an agent counts from when it is installed. With %o it is plain: %s', async (options, isPlain) => {
  const read = await service(UNMARKED);
  warnings();
  const get = cachedFetch(createCache());
  await read(get);
  useDispatcher(new Agent(options));
  expect(await read(get)).toBe(`undefined / ${isPlain ? 1 : 2}`);
});

test.each([
  ['another class', () => new (class Routing extends Agent {})()],
  [
    'options that cannot be found',
    () => {
      const agent = new Agent();
      const key = Object.getOwnPropertySymbols(agent).find(({ description }) => description === 'options');
      // As a later undici might keep them.
      Object.setPrototypeOf(agent, Object.create(Agent.prototype, { [key]: { value: agent[key] } }));
      delete agent[key];
      return agent;
    },
  ],
])('an agent of %s is not taken for a plain one', async (_, make) => {
  const read = await service(UNMARKED);
  warnings();
  useDispatcher(make());
  const get = cachedFetch(createCache());
  expect([await read(get), await read(get)]).toEqual(['undefined / 1', 'undefined / 2']);
});

// Undici 6 sets only the first name, also when a later undici was loaded before it.
test.each([1, 2])('an interceptor counts under name %i of the global dispatcher alone', async (version) => {
  const read = await service(UNMARKED);
  warnings();
  useDispatcher(new Agent());
  const get = cachedFetch(createCache());
  await read(get);
  const signing = intercept(new Agent(), () => ({ headers: { authorization: 'ann' } }));
  Reflect.set(globalThis, Symbol.for(`undici.globalDispatcher.${version}`), signing);
  // Whether the interceptor runs depends on the name that this Node's fetch reads.
  expect(await read(get)).toMatch(/ 2$/);
});

test('a subscriber that comes while a request waits for its turn, and leaves before the answer, fills nothing', async () => {
  const gates = [latch(), latch()];
  const read = await service(UNMARKED, (calls) => gates[calls - 1]);
  warnings();
  const cache = createCache();
  const get = cachedFetch(cache, { maxLoads: 1 });
  const pending = [read(get, '/first'), read(get)];
  await until(() => read.calls() === 1);
  const stop = useSubscriber(() => ({ headers: { authorization: 'ann' } }));
  gates[0].open();
  await until(() => read.calls() === 2);
  stop();
  gates[1].open();
  await Promise.all(pending);
  await until(() => cache.stats().loadsRunning === 0);
  expect([await read(get), await read(get, '/first')]).toEqual(['undefined / 3', 'undefined /first 4']);
});

test("the cache's own subscriber is told from another, while a handler runs and after it", async () => {
  const read = await service(UNMARKED);
  warnings();
  const get = cachedFetch(createCache());
  const { ask } = await start('node', async () => ({ body: await read(get) }));
  expect([(await ask()).text, (await ask()).text, await read(get)]).toEqual(Array(3).fill('undefined / 1'));
  useSubscriber(() => ({ headers: { authorization: 'ann' } }));
  expect([(await ask()).text, await read(get)]).toEqual(['ann / 2', 'ann / 3']);
});

test("another copy's subscriber is not taken for a stranger's", async () => {
  const read = await service(UNMARKED);
  const { ask } = await start('node', () => ({}));
  await ask();
  vi.resetModules();
  const [core, http] = [await import('../../src/index.js'), await import('../../src/adapters/http/index.js')];
  expect(http.cachedFetch).not.toBe(cachedFetch);
  const get = http.cachedFetch(core.createCache());
  expect([await read(get), await read(get)]).toEqual(['undefined / 1', 'undefined / 1']);
});

test("the cache may be the global fetch, and still knows Node's own below it", async () => {
  const read = await service(UNMARKED);
  patchFetch(() => cachedFetch(createCache()));
  expect([await read(fetch), await read(fetch)]).toEqual(['undefined / 1', 'undefined / 1']);
});

test('a transport that is vouched for follows the redirects of a URL that it has changed', async () => {
  const url = await listen(
    createServer((req, res) =>
      req.url === '/v1/old' ? res.writeHead(301, { ...SHARED, location: '/v1/new' }).end() : res.end(req.url),
    ),
  );
  const prefixing = (to, init) => fetch(`${url}/v1${new URL(to).pathname}`, init);
  const get = cachedFetch(createCache(), { fetch: prefixing, sameForEveryone: true });
  for (const _ of [1, 2]) expect(await (await get(`${url}/old`)).text()).toBe('/v1/new');
});

test('what a transport that is vouched for adds does not follow a redirect to another origin', async () => {
  const away = await service({});
  const url = await listen(createServer((_, res) => res.writeHead(302, { ...SHARED, location: away.url }).end()));
  const signing = wrap(fetch, () => ({ headers: { authorization: 'service' } }));
  const get = cachedFetch(createCache(), { fetch: signing, sameForEveryone: true });
  for (const call of [1, 2]) expect(await (await get(url)).text()).toBe(`undefined / ${call}`);
});

test('a Request keeps its dispatcher past a stored redirect', async () => {
  const away = await service({});
  const url = await listen(createServer((_, res) => res.writeHead(301, { ...SHARED, location: away.url }).end()));
  const get = cachedFetch(createCache(), { sameForEveryone: true });
  await (await get(url)).text();
  const dispatcher = intercept(new Agent(), () => ({ query: '?proxied' }));
  expect(await (await get(new Request(url, { dispatcher }))).text()).toBe('undefined /?proxied 2');
});

test.each([
  ['a URL', (url) => url],
  ['a Request', (url) => new Request(url)],
])("a wrapper that builds a new Response does not have a redirect's target stored for %s", async (_, inputOf) => {
  const url = await listen(
    createServer((req, res) =>
      req.url === '/me'
        ? res.writeHead(302, { 'cache-control': 'no-store', location: `/${req.headers.authorization}` }).end()
        : res.writeHead(200, SHARED).end(req.url),
    ),
  );
  const rebuilding = (to, init) => fetch(to, init).then((response) => new Response(response.body, response));
  const get = cachedFetch(createCache(), { fetch: rebuilding, sameForEveryone: true });
  for (const authorization of ['ann', 'bob']) {
    expect(await (await get(inputOf(`${url}/me`), { headers: { authorization } })).text()).toBe(`/${authorization}`);
  }
});

test('a dispatcher counts also as a getter of a class of options', async () => {
  const read = await service(SHARED);
  class Options {
    constructor(readonly user: string) {}
    get dispatcher() {
      return intercept(new Agent(), () => ({ headers: { authorization: this.user } }));
    }
  }
  const get = cachedFetch(createCache(), { sameForEveryone: true });
  const readAs = (user) => read((url) => get(url, new Options(user)));
  expect([await readAs('ann'), await readAs('bob')]).toEqual(['ann / 1', 'bob / 2']);
});
