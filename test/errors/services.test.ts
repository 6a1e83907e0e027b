import { createServer } from 'node:http';
import { DynamoDBClient, GetItemCommand } from '@aws-sdk/client-dynamodb';
import * as grpc from '@grpc/grpc-js';
import axios from 'axios';
import got from 'got';
import { describe } from 'vitest';
import { down, hangsUp, listen, refused, silent, transient, unknown, using } from './verdict.fixture.js';

const at = (port: number) => `http://127.0.0.1:${port}`;
const answers = (status: number, body = '{}') =>
  listen(createServer((_, response) => response.writeHead(status).end(body)));
const cutsShort = () =>
  listen(
    createServer((_, response) =>
      response.writeHead(200, { 'content-length': 99 }).write('{', () => response.destroy()),
    ),
  );

/** A signal that the caller aborts once its request has arrived. */
async function abandoned(): Promise<[number, AbortSignal]> {
  const controller = new AbortController();
  return [await listen(createServer(() => controller.abort())), controller.signal];
}

const CLIENTS = {
  axios: (port: number, signal?: AbortSignal) => axios.get(at(port), { signal, proxy: false }),
  got: (port: number, signal?: AbortSignal) => got(at(port), { signal, retry: { limit: 0 } }),
  fetch: async (port: number, signal?: AbortSignal) => {
    const response = await fetch(at(port), { signal });
    if (!response.ok) throw new Error('The origin failed.', { cause: response });
    return response.text();
  },
};

describe.each(Object.entries(CLIENTS))('%s', (_, get) => {
  transient('the server is down', /ECONNREFUSED/, async () => get(await down()));
  transient('a hang-up', /ECONNRESET|UND_ERR_SOCKET/, async () => get(await hangsUp()));
  transient('a body that is cut short', /aborted|terminated/, async () => get(await cutsShort()));
  transient('AbortSignal.timeout', /TimeoutError/, async () => get(await silent(), AbortSignal.timeout(20)));
  transient('429', /429/, async () => get(await answers(429)));
  transient('503', /503/, async () => get(await answers(503)));
  refused('403', /403/, async () => get(await answers(403)));
  unknown('400', /400/, async () => get(await answers(400)));
  unknown("the caller's abort", /AbortError|CanceledError/, async () => get(...(await abandoned())));
});

transient("axios's timeout", /ECONNABORTED/, async () => axios.get(at(await silent()), { timeout: 20, proxy: false }));
transient("got's timeout", /ETIMEDOUT/, async () =>
  got(at(await silent()), { timeout: { request: 20 }, retry: { limit: 0 } }),
);
unknown("axios's size limit", /ERR_BAD_RESPONSE/, async () =>
  axios.get(at(await answers(200)), { maxContentLength: 1, proxy: false }),
);
unknown('a body that is not JSON', /ERR_BODY_PARSE_FAILURE/, async () => got(at(await answers(200, '<'))).json());

describe('the AWS SDK', () => {
  function getItem(port: number, abortSignal?: AbortSignal) {
    // With all of these given, the SDK asks no metadata service.
    const credentials = { accessKeyId: 'test', secretAccessKey: 'test' };
    const settings = { endpoint: at(port), region: 'us-east-1', defaultsMode: 'standard', credentials } as const;
    const client = using(new DynamoDBClient({ ...settings, maxAttempts: 1 }), (it) => it.destroy());
    return client.send(new GetItemCommand({ TableName: 'items', Key: { id: { S: '1' } } }), { abortSignal });
  }
  const fails = (name: string, status = 400) =>
    [
      name,
      new RegExp(name),
      async () => getItem(await answers(status, JSON.stringify({ __type: `com.amazonaws.dynamodb#${name}` }))),
    ] as const;

  transient(...fails('ThrottlingException'));
  transient(...fails('ProvisionedThroughputExceededException'));
  transient(...fails('RequestLimitExceeded'));
  transient(...fails('InternalServerError', 500));
  transient('the server is down', /ECONNREFUSED/, async () => getItem(await down()));
  transient('AbortSignal.timeout', /TimeoutError/, async () => getItem(await silent(), AbortSignal.timeout(50)));
  refused(...fails('AccessDeniedException'));
  refused(...fails('UnrecognizedClientException'));
  refused(...fails('ExpiredTokenException'));
  unknown(...fails('ValidationException'));
  unknown(...fails('ResourceNotFoundException'));
  unknown("the caller's abort", /AbortError/, async () => getItem(...(await abandoned())));
});

describe('gRPC', () => {
  const same = (bytes: Buffer) => bytes;

  function serve(handler: grpc.handleUnaryCall<Buffer, Buffer>) {
    const server = using(new grpc.Server(), (it) => it.forceShutdown());
    server.register('/items/Get', handler, same, same, 'unary');
    return new Promise<number>((resolve, reject) =>
      server.bindAsync('127.0.0.1:0', grpc.ServerCredentials.createInsecure(), (error, port) =>
        error ? reject(error) : resolve(port),
      ),
    );
  }
  function get(port: number, options = {}, started = (_call: grpc.ClientUnaryCall) => {}) {
    const settings = { 'grpc.max_receive_message_length': 10, 'grpc.enable_http_proxy': 0 };
    const client = new grpc.Client(`127.0.0.1:${port}`, grpc.credentials.createInsecure(), settings);
    using(client, (it) => it.close());
    return new Promise((resolve, reject) =>
      started(
        client.makeUnaryRequest('/items/Get', same, same, Buffer.alloc(0), options, (error, value) =>
          error ? reject(error) : resolve(value),
        ),
      ),
    );
  }
  const fails = (name: keyof typeof grpc.status) =>
    [name, new RegExp(name), async () => get(await serve((_, end) => end({ code: grpc.status[name] })))] as const;

  transient('the server is down', /UNAVAILABLE/, async () => get(await down()));
  transient('a deadline', /DEADLINE_EXCEEDED/, async () => get(await silent(), { deadline: Date.now() + 20 }));
  transient(...fails('RESOURCE_EXHAUSTED'));
  refused(...fails('PERMISSION_DENIED'));
  refused(...fails('UNAUTHENTICATED'));
  refused(...fails('NOT_FOUND'));
  unknown(...fails('INVALID_ARGUMENT'));
  unknown(...fails('INTERNAL'));
  unknown("the caller's cancel", /CANCELLED/, async () => get(await silent(), {}, (call) => call.cancel()));
  unknown('an answer over the size limit', /RESOURCE_EXHAUSTED/, async () =>
    get(await serve((_, end) => end(null, Buffer.alloc(99)))),
  );
});
