import { PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { VirtualClock } from '../../testing/index.js';
import { Recording } from './recording.js';

test('past the limit, a reader that stalls is cut off and the others go on', async () => {
  const clock = new VirtualClock();
  const source = new PassThrough();
  const recording = new Recording(source, 10, clock);
  const [stalled, reading] = [recording.open(), recording.open()];
  const read = buffer(reading);
  for (let i = 0; i < 8; i++) source.write(Buffer.alloc(2 ** 17));
  source.end();
  expect([await recording.bytes, recording.open()]).toEqual([undefined, undefined]);
  await clock.advance('9s');
  expect([stalled.destroyed, stalled.readableLength]).toEqual([false, 2 ** 17]);
  await clock.advance('2s');
  expect([stalled.errored.code, (await read).length]).toEqual(['SAFEHIT_HTTP_STALLED', 2 ** 20]);
});
