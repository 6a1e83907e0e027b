// Whose account a model of the AI SDK calls. The SDK does not tell middleware, and two keys must share nothing.
import type { Clock } from '../../clock.js';
import { identifyingHeaders } from './headers.js';
import { fields } from './json.js';
import { type HeaderRecord, type SdkModel, toHeaders } from './sdk.js';

export class Accounts {
  private readonly tokens = new WeakMap<object, string>();

  constructor(
    private readonly clock: Clock,
    /** The user's word that all these models call one account. */
    private readonly declared: string | undefined,
  ) {}

  /**
   * By convention a provider keeps its endpoint and headers in the model's `config`. Where they are not there, or a
   * `fetch` of its own may sign the request, that very object is the identity, so only calls through it share.
   */
  async identify(model: SdkModel): Promise<unknown[]> {
    const config = fields(fields(model).config);
    const locate = config.url ?? config.baseURL ?? config.baseUrl;
    const endpoint: unknown = typeof locate === 'function' ? locate({ path: '', modelId: model.modelId }) : locate;
    const headers: unknown = await (typeof config.headers === 'function' ? config.headers() : config.headers);
    const visible = typeof endpoint === 'string' && headers !== undefined;
    const hidden = visible ? (config.fetch as object | undefined) : model;
    return [
      model.provider,
      model.modelId,
      visible ? [endpoint, identifyingHeaders(toHeaders(headers as HeaderRecord))] : null,
      this.declared ?? (hidden && this.tokenOf(hidden)),
    ];
  }

  private tokenOf(holder: object): string {
    const token = this.tokens.get(holder) ?? this.clock.token();
    this.tokens.set(holder, token);
    return token;
  }
}
