import type { IncomingMessage, ServerResponse } from 'node:http';
import { addAbortSignal, Readable } from 'node:stream';
import { discard, toReadable } from '../body.js';
import { receivedBy } from '../node/messages.js';
import { PUBLIC } from '../options.js';
import type { OriginResponse } from '../origin.js';
import { type Message, NO_BYTES } from '../rules/answers.js';
import { hasNoBody, headOf } from '../rules/fields.js';
import type { Policy } from '../rules/policy.js';
import { type Audience, CacheRequest, NOT_SHOWN, type RequestFields } from '../rules/request.js';
import { editsOf, type FieldChanges } from '../rules/validation.js';

/** `url` is as `Request` and `URL` write it. `mode` keeps requests apart by something else. */
export function requestAt(
  method: string,
  url: string,
  fields: RequestFields,
  audience: Audience,
  mode = '',
  received?: readonly string[],
): CacheRequest {
  const colon = url.indexOf(':');
  const slash = url.indexOf('/', colon + 3);
  const hash = url.indexOf('#', slash);
  const target = hash < 0 ? url.slice(slash) : url.slice(slash, hash);
  const circumstances = url.slice(0, colon) + mode;
  return new CacheRequest(method, circumstances, url.slice(colon + 3, slash), target, fields, audience, received);
}

export function requestOf(
  { method, url, headers }: Request,
  incoming: IncomingMessage | undefined,
  audience: Audience | undefined,
  policy: Policy | undefined,
  mode = '',
): CacheRequest {
  const received = incoming ? receivedBy(incoming) : NOT_SHOWN;
  return requestAt(method, url, fieldsOf(headers), audience ?? PUBLIC, mode, received).under(policy);
}

/** Node's own request, which `@hono/node-server` passes beside the `Request`. */
export function incomingIn(env: unknown): IncomingMessage | undefined {
  const incoming = (env as { incoming?: IncomingMessage } | null | undefined)?.incoming;
  return incoming?.rawHeaders === undefined ? undefined : incoming;
}

export function outgoingIn(env: unknown): ServerResponse | undefined {
  const outgoing = (env as { outgoing?: ServerResponse } | null | undefined)?.outgoing;
  return outgoing?.writeHead === undefined ? undefined : outgoing;
}

/** What the handler gets: `raw` as the cache saw it, with the cache's own changes. `signal` makes it a new GET. */
export function rewritten(raw: Request, seen: CacheRequest, own: FieldChanges, signal?: AbortSignal): Request {
  const { method, headers } = raw;
  const isRead = method === 'GET' || method === 'HEAD';
  const url = isRead && seen.policy ? seen.policy.target(raw.url.split('#', 1)[0]) : raw.url;
  const changes = isRead ? { ...editsOf(seen), ...own } : own;
  const same = Object.entries(changes).every(([name, value]) => (headers.get(name) ?? undefined) === value);
  if (same && url === raw.url && signal === undefined) return raw;
  // From its parts: a server's lightweight Request is not always one that the constructor can copy.
  return new Request(url, {
    method: signal ? 'GET' : method,
    headers: changed(headers, changes),
    signal: signal ?? raw.signal,
    ...(!isRead && !raw.bodyUsed && { body: raw.body, duplex: 'half' }),
  });
}

export function fieldsOf(headers: Headers): Record<string, string> {
  const fields: Record<string, string> = {};
  for (const [name, value] of headers) fields[name] = value;
  return fields;
}

export function changed(headers: Headers, changes: FieldChanges): Headers {
  const copy = new Headers(headers);
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) copy.delete(name);
    else copy.set(name, value);
  }
  return copy;
}

export function fromResponse(response: Response): OriginResponse {
  // The fields first: a server's lightweight Response forgets edits to them once its body is asked for.
  const head = headOf(response.status, response.statusText, response.headers);
  return { ...head, body: response.body ?? NO_BYTES };
}

/** The arguments of `new Response`. An abort of `signal` breaks off a body that is still arriving. */
export function partsOf(message: Message, signal?: AbortSignal): [Uint8Array | ReadableStream | null, ResponseInit] {
  const { status, statusText, fields, cookies, body } = message;
  const headers =
    cookies.length === 0 ? fields : [...Object.entries(fields), ...cookies.map((line) => ['set-cookie', line])];
  const init = { status, statusText, headers };
  if (hasNoBody(status) || body === NO_BYTES) {
    discard(body);
    return [null, init];
  }
  if (body instanceof Uint8Array || !(signal || body instanceof Readable)) return [body, init];
  const readable = toReadable(body).on('error', () => {});
  return [toWeb(signal ? addAbortSignal(signal, readable) : readable), init];
}

/** Unlike `Readable.toWeb` on Node 20, it reads no further than its consumer, and survives being cancelled. */
function toWeb(readable: Readable): ReadableStream<Uint8Array> {
  const chunks: AsyncIterator<Uint8Array> = readable[Symbol.asyncIterator]();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await chunks.next();
      if (done) controller.close();
      // A copy: other readers and the store share the chunk.
      else controller.enqueue(new Uint8Array(value));
    },
    cancel: () => void readable.destroy(),
  });
}
