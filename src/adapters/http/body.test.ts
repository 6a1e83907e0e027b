import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { VirtualClock } from '../../testing/index.js';
import { share } from './body.js';
import { Transit } from './transit.js';

test('past the limit, a reader that stalls is cut off and the others go on', async () => {
  const clock = new VirtualClock();
  const source = new PassThrough();
  const body = share(source, 0, { maxBodyBytes: 10, transit: new Transit(Infinity), clock });
  const [stalled, reading] = [body.open(), body.open()];
  const read = buffer(reading);
  for (let i = 0; i < 8; i++) source.write(Buffer.alloc(2 ** 17));
  source.end();
  expect([await body.bytes, body.open()]).toEqual([undefined, undefined]);
  await clock.advance('9s');
  expect([stalled.destroyed, stalled.readableLength]).toEqual([false, 2 ** 17]);
  await clock.advance('2s');
  expect([stalled.errored.code, (await read).length]).toEqual(['SAFEHIT_HTTP_STALLED', 2 ** 20]);
});

test('past the limit, a reader that holds the origin up still learns at once that it broke off', async () => {
  const clock = new VirtualClock();
  const source = new PassThrough();
  const reader = share(source, 0, { maxBodyBytes: 10, transit: new Transit(Infinity), clock }).open();
  for (let i = 0; i < 8; i++) source.write(Buffer.alloc(2 ** 17));
  await clock.advance('1m');
  expect(reader.destroyed).toBe(false);
  source.destroy(new Error('reset'));
  expect(await once(reader, 'error')).toEqual([new Error('reset')]);
});

test('the origin is hung up when the last reader leaves, but only once the body is not kept', async () => {
  const clock = new VirtualClock();
  const source = new PassThrough();
  const body = share(source, 0, { maxBodyBytes: 10, transit: new Transit(Infinity), clock });
  body.open().destroy();
  await clock.advance('1s');
  expect(source.destroyed).toBe(false);
  body.abandon();
  expect([source.destroyed, await body.bytes]).toEqual([true, undefined]);
});
