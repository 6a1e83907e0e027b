import { checkType, ownOptions, Unencodable } from '../../../core/port.js';
import type { Cache, Scope } from '../../../index.js';
import type { Who } from '../scope.js';
import type { ReuseOptions } from '../semantic/options.js';
import { fetchEmbeddings } from './fetch-embeddings.js';
import { fetchGeneration, textOfAnswer } from './fetch-generation.js';
import type { BatchEndpoint } from './formats/batches.js';
import type { Endpoint } from './formats/endpoint.js';
import { ModelStore } from './model-store.js';
import type { ModelBypassReason, ModelCache, ModelCacheOptions } from './options.js';
import { Recogniser } from './recogniser.js';
import { routeOf } from './wire.js';
import { type Fetch, headOf, isRequest, plainInit, respond, WireCall } from './wire-call.js';

export interface ModelFetchOptions<S extends Scope> extends ModelCacheOptions<S> {
  /** What reaches the provider. Default: the global `fetch`. Whatever it adds to a request is not identity. */
  fetch?: Fetch;
  /**
   * Lets a single-turn call without tools have the answer to a question that means the same, if all else in the two
   * calls is equal. `judge` and `answerKey` see an answer's text.
   */
  semantic?: ReuseOptions<string>;
}

/** What `modelFetch` returns. */
export interface ModelFetch<S extends Scope> extends ModelCache<S, Fetch> {
  /** Turns semantic reuse on again after a fallback. */
  resume(): void;
}

type Route = Endpoint | BatchEndpoint;
type Outcome = Response | ModelBypassReason;

/**
 * Caches the generations and embeddings of the OpenAI, Anthropic and Gemini SDKs, and of servers that speak their formats.
 * Each response says what happened in its `cache-status` header. Calls to other endpoints pass through untouched.
 *
 * @example
 * const fetchFor = modelFetch(cache, { name: 'model', scope: 'tenant', ttl: '1h' });
 * const openai = new OpenAI({ fetch: fetchFor({ tenant }) });
 */
export function modelFetch<S extends Scope>(cache: Cache, options: ModelFetchOptions<S>): ModelFetch<S> {
  const upstream: Fetch =
    checkType(options?.fetch, 'function', 'modelFetch: fetch') ?? ((input, init) => fetch(input, init));
  const store = new ModelStore(cache, options as ModelCacheOptions<Scope>, {
    where: 'modelFetch',
    ownOptions: ['fetch', 'semantic'],
    values: 'frozen',
    semantic: options?.semantic,
    present: textOfAnswer,
  });
  const recogniser = new Recogniser(store.reusesSamples);

  function throughCache(who: Who, call: WireCall, route: Route): Outcome | Promise<Outcome> {
    if (call.isBypassed) return 'requested';
    if ('splitRequest' in route) return fetchEmbeddings(store, who, call, route);
    const recognised = recogniser.recognise(call, route);
    return typeof recognised === 'string' ? recognised : fetchGeneration(store, who, call, route, recognised);
  }

  async function bypass(
    who: Who,
    url: string,
    reason: ModelBypassReason,
    send: () => Promise<Response>,
  ): Promise<Response> {
    const [response, status] = await store.bypass(who, reason, send);
    return respond(url, response.body, headOf(response), status);
  }

  const fetchFor = store.expose<S, Fetch>((who) => async (input, init) => {
    const url = isRequest(input) ? input.url : String(input);
    const method = init?.method ?? (isRequest(input) ? input.method : 'GET');
    const route = method.toUpperCase() === 'POST' ? routeOf(url, init?.body) : undefined;
    if (route === undefined) return upstream(input, init);
    if (route === 'unknown-format') return bypass(who, url, route, () => upstream(input, init));

    // A plain hit awaits nothing: on Node 20 every promise runs the hooks of AsyncLocalStorage.
    const plain =
      typeof init?.body === 'string' && !isRequest(input) ? { ...ownOptions(init) } : await plainInit(input, init);
    const call = new WireCall(upstream, store.ignored, url, plain, store.accounts.ofTransport(plain));
    let answer: Outcome;
    try {
      const found = throughCache(who, call, route);
      answer = found instanceof Promise ? await found : found;
    } catch (error) {
      if (!(error instanceof Unencodable)) throw error;
      answer = 'unreadable';
    }
    return typeof answer === 'string' ? bypass(who, url, answer, () => call.send(call.signal)) : answer;
  });
  return Object.assign(fetchFor, { resume: () => store.resume() });
}
