import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ServerTime } from './server-time.js';

/** A reply that was asked for at the local time `at`, from a server whose clock is `offset` ahead. */
function reply(at: number, offset: number, there: number, back: number): ServerTime {
  return new ServerTime(Math.floor(at + there + offset), at, at + there + back);
}

const milliseconds = fc.double({ min: 0, max: 1000, noNaN: true });

test('an instant that passes through the server comes out earlier, by no more than the round trips', () => {
  const delays = fc.tuple(milliseconds, milliseconds);
  const property = fc.property(milliseconds, milliseconds, delays, delays, (offset, instant, writer, reader) => {
    const arrived = reply(5000, offset, ...reader).toLocal(reply(0, offset, ...writer).toServer(instant));
    expect(arrived).toBeLessThanOrEqual(instant + 1e-6);
    expect(arrived).toBeGreaterThan(instant - writer[1] - reader[0] - 3.001);
  });
  fc.assert(property, { seed: 4 });
});

test('a step either way is a jump, and slow replies and drift are not', () => {
  const earlier = reply(0, 0, 1, 1);
  expect([-1000, 1000].map((offset) => reply(500, offset, 1, 1).jumpedSince(earlier))).toEqual([true, true]);
  const harmless = [reply(500, 0, 1500, 1), reply(500, 0, 1, 1500), reply(60_000, -5000, 1, 1)];
  expect(harmless.map((later) => later.jumpedSince(earlier))).toEqual([false, false, false]);
});
