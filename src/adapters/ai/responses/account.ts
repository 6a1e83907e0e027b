// Whose account a call uses where its headers do not say, and what a model of the AI SDK itself adds to a call.

import { CONNECTION_OPTIONS, isPlainObject, Unencodable } from '../../../core/port.js';
import type { Clock } from '../../../index.js';
import { digestOf } from '../digest.js';
import type { Ignored } from './ignored.js';
import { type Fields, fields, isFields, isSet } from './json.js';
import { type HeaderRecord, type SdkModel, toHeaders } from './sdk.js';

export class Accounts {
  private readonly tokens = new WeakMap<object, string>();

  constructor(
    private readonly clock: Clock,
    private readonly ignored: Ignored,
    /** The user's word that all calls use one account. */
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
    const visible = typeof endpoint === 'string' && isFields(headers) && isPlainObject(headers);
    const hidden = visible ? (config.fetch as object | undefined) : model;
    return [
      model.provider,
      model.modelId,
      visible ? [endpoint, this.ignored.identifying(toHeaders(headers as HeaderRecord))] : null,
      this.declared ?? (hidden && this.tokenOf(hidden)),
      fields(model).settings,
      dataOf(config),
      // Code that rewrites the request cannot be compared, whoever's account it is.
      typeof config.transformRequestBody === 'function' && this.tokenOf(config.transformRequestBody),
    ];
  }

  /** Nothing for a call that `fetch` makes in its usual way. */
  ofTransport(init: RequestInit): unknown[] {
    const given = CONNECTION_OPTIONS.map((name) => (init as Fields)[name]).filter(isSet);
    return given.map((one) => this.declared ?? (typeof one === 'object' ? this.tokenOf(one as object) : one));
  }

  private tokenOf(holder: object): string {
    const token = this.tokens.get(holder) ?? this.clock.token();
    this.tokens.set(holder, token);
    return token;
  }
}

/** The parameters that a model was made with, which it sends along with each call's. */
export function builtInParameters(model: SdkModel): Fields[] {
  const { settings, config } = fields(model);
  return [settings, fields(settings).extraBody, fields(config).extraBody].map(fields);
}

/** Digests of the members of a `config` that are data. Its code, such as a schema for errors, is made anew each time. */
function dataOf(config: Fields): [name: string, digest: string][] {
  const data: [string, string][] = [];
  for (const name of Object.keys(config)) {
    const value = config[name];
    if (name === 'headers' || value === undefined || typeof value === 'function') continue;
    try {
      data.push([name, digestOf(value)]);
    } catch (error) {
      if (!(error instanceof Unencodable)) throw error;
    }
  }
  return data;
}
