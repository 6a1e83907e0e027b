import { once } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { describe, expect, test } from 'vitest';
import { finish, latch, REMOTE, SHARED, start, until, WAYS } from './ways.fixture.js';

/** An application whose first response is a stream that the test writes, starting with one chunk. */
function scripted() {
  const stream = new PassThrough().on('error', () => {});
  stream.write('first ');
  return { stream, app: (_, count: number) => ({ headers: SHARED, body: count === 1 ? stream : 'again' }) };
}

async function firstChunk(body: Readable): Promise<string> {
  await once(body, 'readable');
  return Buffer.from(body.read()).toString();
}

describe.each(WAYS)('bodies: %s', (way) => {
  test('a chunk arrives at once, and the whole is stored', async () => {
    const { stream, app } = scripted();
    const { begin, ask } = await start(way, app);
    const response = await begin();
    expect(await firstChunk(response.body)).toBe('first ');
    stream.end('last');
    expect((await finish(response)).text).toBe('last');
    expect(await ask()).toMatchObject({ text: 'first last', headers: { 'content-length': '10' } });
  });

  test('when the origin drops mid-body, the client can tell and the fragment is never a hit', async () => {
    const { stream, app } = scripted();
    const { begin, ask } = await start(way, app);
    const response = await begin();
    await firstChunk(response.body);
    stream.destroy(new Error('The test broke the stream.'));
    await expect(finish(response)).rejects.toThrow();
    expect((await ask()).text).toBe('again');
  });

  test('when the client drops mid-body, the origin is let go and the fragment is never a hit', async () => {
    const { stream, app } = scripted();
    const { begin, ask, idle } = await start(way, app);
    const controller = new AbortController();
    const response = await begin('/', {}, { signal: controller.signal });
    await firstChunk(response.body.on('error', () => {}));
    controller.abort();
    await idle();
    stream.end();
    expect((await ask()).text).toBe('again');
  });

  test('a body over the limit streams through unstored, no faster than it is read', async () => {
    const chunk = Buffer.alloc(2 ** 16, 'x');
    const CHUNKS = 1024;
    let made = 0;
    function* chunks() {
      for (made = 0; made < CHUNKS; made++) yield chunk;
    }
    const { begin, ask, idle } = await start(
      way,
      (_, count) => ({ headers: SHARED, body: count === 1 ? Readable.from(chunks(), { objectMode: false }) : 'again' }),
      { maxBodyBytes: 2 ** 18 },
    );
    const { body } = await begin();
    await idle();
    // Until the origin has stood still for many turns. Sockets buffer a few megabytes; the body has 64.
    for (let before = -1, still = 0; still < 200; before = made) {
      await new Promise(setImmediate);
      still = before === made ? still + 1 : 0;
      before = made;
    }
    expect(made).toBeLessThan(CHUNKS / 2);
    let length = 0;
    for await (const part of body) length += part.length;
    expect(length).toBe(CHUNKS * chunk.length);
    expect((await ask()).text).toBe('again');
  });

  test('waiters are answered when the client that started the load leaves', async () => {
    const gate = latch();
    const { ask, waiting, calls } = await start(way, async () => {
      await gate;
      return { headers: SHARED, body: 'page' };
    });
    const controller = new AbortController();
    const leaver = ask('/', {}, { signal: controller.signal });
    await until(() => calls.length === 1);
    const others = Promise.all([ask(), ask(), ask()]);
    await waiting(4);
    controller.abort();
    await expect(leaver).rejects.toThrow();
    gate.open();
    expect((await others).map(({ text }) => text)).toEqual(['page', 'page', 'page']);
    expect(calls.length).toBeLessThanOrEqual(2);
  });
});

describe.each(REMOTE)('a stream from another server: %s', (way) => {
  test('reaches a waiter at once, and goes on when the first client leaves', async () => {
    const { stream, app } = scripted();
    const { begin, ask, calls } = await start(way, app);
    const controller = new AbortController();
    const first = await begin('/', {}, { signal: controller.signal });
    first.body.on('error', () => {});
    const second = await begin();
    expect(await firstChunk(second.body)).toBe('first ');
    controller.abort();
    stream.end('last');
    expect(await finish(second)).toMatchObject({ text: 'last', cacheStatus: 'safehit; fwd=uri-miss; collapsed' });
    expect([(await ask()).text, calls.length]).toEqual(['first last', 1]);
  });

  test('that outgrows the limit reaches all its readers whole', async () => {
    const { stream, app } = scripted();
    const { begin, calls } = await start(way, app, { maxBodyBytes: 1000 });
    const readers = [await begin(), await begin()];
    stream.end(Buffer.alloc(2 ** 20));
    const lengths = await Promise.all(readers.map(async (reader) => (await finish(reader)).bytes.length));
    expect([lengths, calls.length]).toEqual([[2 ** 20 + 6, 2 ** 20 + 6], 1]);
  });
});
