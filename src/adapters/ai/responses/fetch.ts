import { checkType, Unencodable } from '../../../core/port.js';
import type { Cache, Scope } from '../../../index.js';
import type { Who } from '../scope.js';
import { fetchEmbeddings } from './fetch-embeddings.js';
import { fetchGeneration } from './fetch-generation.js';
import { headerBypass } from './headers.js';
import { ModelStore } from './model-store.js';
import type { ModelBypassReason, ModelCache, ModelCacheOptions } from './options.js';
import { Recogniser } from './recogniser.js';
import { ENDPOINTS, type Endpoint } from './wire.js';
import { type Fetch, headOf, isRequest, WireCall } from './wire-call.js';

export interface ModelFetchOptions<S extends Scope> extends ModelCacheOptions<S> {
  /** What reaches the provider. Default: the global `fetch`. Whatever it adds to a request is not identity. */
  fetch?: Fetch;
}

type Route = Endpoint | 'embeddings';

/**
 * Caches the generations and embeddings of the OpenAI and Anthropic SDKs, and of servers that speak their formats.
 * Each response says what happened in its `cache-status` header. Calls to other endpoints pass through untouched.
 *
 * @example
 * const fetchFor = modelFetch(cache, { name: 'model', scope: 'tenant', ttl: '1h' });
 * const openai = new OpenAI({ fetch: fetchFor({ tenant }) });
 */
export function modelFetch<S extends Scope>(cache: Cache, options: ModelFetchOptions<S>): ModelCache<S, Fetch> {
  const upstream: Fetch =
    checkType(options?.fetch, 'function', 'modelFetch: fetch') ?? ((input, init) => fetch(input, init));
  const store = new ModelStore(cache, options as ModelCacheOptions<Scope>, 'modelFetch', ['fetch']);
  const recogniser = new Recogniser(store.reusesSamples);

  async function throughCache(who: Who, call: WireCall, route: Route): Promise<Response | ModelBypassReason> {
    try {
      if (route === 'embeddings') return await fetchEmbeddings(store, who, call);
      const recognised = recogniser.recognise(call, route);
      return typeof recognised === 'string' ? recognised : await fetchGeneration(store, who, call, route, recognised);
    } catch (error) {
      if (error instanceof Unencodable) return 'unreadable';
      throw error;
    }
  }

  return store.expose<S, Fetch>((who) => async (input, init) => {
    const url = isRequest(input) ? input.url : String(input);
    const method = init?.method ?? (isRequest(input) ? input.method : 'GET');
    const route = method.toUpperCase() === 'POST' ? routeOf(url) : undefined;
    if (route === undefined) return upstream(input, init);

    const call = await WireCall.read(upstream, url, input, init);
    const answer = headerBypass(call.headers) ?? (await throughCache(who, call, route));
    if (typeof answer !== 'string') return answer;
    const [response, status] = await store.bypass(who, answer, () => call.send(call.signal));
    return call.respond(response.body, headOf(response), status);
  });
}

function routeOf(url: string): Route | undefined {
  const [path] = url.split(/[?#]/, 1);
  return path.endsWith('/embeddings') ? 'embeddings' : ENDPOINTS.find((endpoint) => path.endsWith(endpoint.path));
}
