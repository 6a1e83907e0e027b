/** Where a response came from, which `new Response` cannot be told. */
export interface Source {
  readonly url: string;
  readonly redirected: boolean;
}

type Replaced = keyof Source | 'clone' | 'body' | 'bodyUsed' | 'arrayBuffer' | 'blob' | 'formData' | 'json' | 'text';
const Base: new (body: null, init: ResponseInit) => Omit<Response, Replaced> = Response;
const utf8 = new TextDecoder();

/**
 * What the `fetch` wrapper returns. `Response` copies its bytes into a stream and then out of it again; this one reads
 * stored bytes with one copy, and makes a stream only for a caller who asks for one.
 */
export class Fetched extends Base implements Response {
  readonly #source: Source;
  /** Shared with the store, so never handed out. */
  #stored: Uint8Array | undefined;
  #taken = false;
  #ordinary: Response | undefined;

  constructor(body: Uint8Array | ReadableStream | null, init: ResponseInit, source: Source) {
    super(null, init);
    this.#source = source;
    if (body instanceof Uint8Array) this.#stored = body;
    else this.#ordinary = new Response(body);
  }

  get url(): string {
    return this.#source.url;
  }

  get redirected(): boolean {
    return this.#source.redirected;
  }

  get body(): Response['body'] {
    return this.#asOrdinary().body;
  }

  get bodyUsed(): boolean {
    return this.#ordinary?.bodyUsed ?? this.#taken;
  }

  async arrayBuffer(): Promise<ArrayBuffer> {
    const bytes = this.#take();
    return bytes === undefined ? this.#asOrdinary().arrayBuffer() : new Uint8Array(bytes).buffer;
  }

  async bytes(): Promise<Uint8Array> {
    return new Uint8Array(await this.arrayBuffer());
  }

  async text(): Promise<string> {
    const bytes = this.#take();
    return bytes === undefined ? this.#asOrdinary().text() : utf8.decode(bytes);
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }

  async blob(): ReturnType<Response['blob']> {
    return (await this.#withHeaders()).blob();
  }

  async formData(): ReturnType<Response['formData']> {
    return (await this.#withHeaders()).formData();
  }

  clone(): Response {
    const { status, statusText, headers } = this;
    return new Fetched(this.#stored ?? this.#asOrdinary().clone().body, { status, statusText, headers }, this.#source);
  }

  #take(): Uint8Array | undefined {
    const bytes = this.#stored;
    this.#stored = undefined;
    this.#taken ||= bytes !== undefined;
    return bytes;
  }

  #asOrdinary(): Response {
    if (this.#ordinary === undefined) {
      this.#ordinary = new Response(this.#stored ?? '');
      this.#stored = undefined;
      // A used one, so that a second read fails as it always does.
      if (this.#taken) this.#ordinary.arrayBuffer();
    }
    return this.#ordinary;
  }

  async #withHeaders(): Promise<Response> {
    return new Response(await this.arrayBuffer(), { headers: this.headers });
  }
}
