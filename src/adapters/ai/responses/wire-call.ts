// A `fetch` call to a model: its request read once, and its response rebuilt for each caller.
import { isUtf8 } from 'node:buffer';
import { createHash } from 'node:crypto';
import { FanOut, ownOptions, Unencodable } from '../../../core/port.js';
import { Digest } from '../digest.js';
import { decodedHeaders, directiveOf, type HeaderList, listHeaders, normalisedHeaders } from './headers.js';
import type { Ignored } from './ignored.js';
import { type Fields, parseFields } from './json.js';
import { STATUS_HEADER } from './status.js';
import { record } from './streams.js';

export type FetchInput = string | URL | Request;

/** The signature of the global `fetch`. */
export type Fetch = (input: FetchInput, init?: RequestInit) => Promise<Response>;

type Body = string | ReadableStream<Uint8Array> | null;

export interface Head {
  readonly status: number;
  readonly statusText: string;
  readonly headers: HeaderList;
}

/** A longer body is passed on unread. */
const MAX_BODY_LENGTH = 64 * 2 ** 20;

export class WireCall {
  /** A copy, so that what is sent is what was hashed even if the caller reuses its object. */
  readonly headers: HeaderList;
  readonly signal: AbortSignal | undefined;
  readonly isBypassed: boolean;
  readonly replaces: boolean;

  constructor(
    private readonly upstream: Fetch,
    private readonly ignored: Ignored,
    readonly url: string,
    private readonly init: RequestInit,
    private readonly transport: readonly unknown[],
  ) {
    this.headers = listHeaders(init.headers);
    this.signal = init.signal ?? undefined;
    const directive = directiveOf(this.headers);
    this.isBypassed = directive === 'no-store';
    this.replaces = directive === 'no-cache';
  }

  /** Throws `Unencodable` unless the body is text within the limit. */
  get text(): string {
    const { body } = this.init;
    if (typeof body === 'string' && body.length <= MAX_BODY_LENGTH) return body;
    throw new Unencodable('is too large, or not text');
  }

  /** Throws `Unencodable` unless the body is a JSON object. */
  parse(): Fields {
    const body = parseFields(this.text);
    if (body === undefined) throw new Unencodable('is not a JSON object');
    return body;
  }

  /** As the caller named it, which is how its price is given. Azure and Google have it in the path. */
  modelOf({ model }: Fields): string {
    return typeof model === 'string'
      ? model
      : (/\/(?:models|deployments)\/([^/:?#]+)/.exec(this.url)?.[1] ?? 'unknown');
  }

  /** A hash of the very bytes to be sent, apart from the headers that are not identity. */
  fingerprint(): string {
    const target = JSON.stringify([this.url, this.ignored.identifying(this.headers), ...this.transport]);
    return createHash('sha256').update(target).update(this.text).digest('base64url');
  }

  /** Covers the URL, the credential and every header that may shape the answer. */
  digest(body: Fields): Digest {
    return new Digest()
      .add(['fetch', this.url, this.ignored.identifying(normalisedHeaders(this.headers)), ...this.transport])
      .addRequest(this.ignored.strip(body));
  }

  send(signal: AbortSignal | undefined, body?: string): Promise<Response> {
    const { upstream, init } = this;
    const headers = new Headers(this.headers);
    if (body !== undefined) headers.delete('content-length');
    return upstream(this.url, { ...init, headers, signal, body: body ?? init.body });
  }

  respond(body: Body, head: Head, cacheStatus: string): Response {
    return respond(this.url, body, head, cacheStatus);
  }
}

/** The call as one `init`, with its body read. */
export async function plainInit(input: FetchInput, init: RequestInit | undefined): Promise<RequestInit> {
  const request = new Request(input, init);
  const bytes = Buffer.from(await request.arrayBuffer());
  const { method, headers, redirect } = request;
  const signal = init?.signal ?? (isRequest(input) ? input.signal : undefined);
  const body = isUtf8(bytes) ? bytes.toString() : bytes;
  return { ...ownOptions(init ?? {}), method, headers, redirect, signal, body };
}

export function respond(url: string, body: Body, head: Head, cacheStatus: string): Response {
  // Statuses such as 204 allow no body, not even an empty one.
  const response = new Response(body === '' ? null : body, head);
  response.headers.append(STATUS_HEADER, cacheStatus);
  return Object.defineProperty(response, 'url', { value: url });
}

export function isRequest(input: FetchInput): input is Request {
  return typeof input === 'object' && 'url' in input;
}

export function headOf({ status, statusText, headers }: Response): Head {
  return { status, statusText, headers: decodedHeaders(headers) };
}

export function textOf(chunks: readonly Uint8Array[]): string {
  return new TextDecoder().decode(Buffer.concat(chunks));
}

export async function readText({ body }: Response): Promise<string> {
  return body === null ? '' : textOf(await record(new FanOut<Uint8Array>(), body, (chunk) => chunk.length));
}
