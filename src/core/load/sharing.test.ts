// A read that joins a load gets what has not been confirmed, such as what it publishes early, only if nothing is in doubt.
import { expect, test } from 'vitest';
import { acme, withHeldLoads } from '../engine.fixture.js';
import { INTERNAL } from '../hooks.js';
import { publish, TrackedCache } from '../port.js';

function withListeners(definition = {}) {
  const made = withHeldLoads(definition);
  const heard = [];
  const listen = (who, context?) => made.docs.get(acme, { context, [INTERNAL]: { onPartial: () => heard.push(who) } });
  return { ...made, heard, listen };
}

test.each([
  ['nothing is in doubt', {}, () => {}, ['starter', 'joiner']],
  ['the origin may lag', { originLag: '1s' }, () => {}, ['starter']],
  ['the value must be authorized', { authorize: () => true }, () => {}, ['starter']],
  ["a nested read's revision may have moved", {}, (ctx, inner) => ctx.get(inner, acme), ['starter']],
])('who hears it when %s', async (_when, definition, inLoader, expected) => {
  const { listen, loads, clock, heard, define } = withListeners(definition);
  const inner = define({ name: 'inner', revisions: () => 1, load: () => 1 });
  void listen('starter');
  await inLoader(loads[0].ctx, inner);
  void listen('joiner');
  await clock.settle();
  publish(loads[0].ctx, 'stream');
  expect(heard).toEqual(expected);
});

test('not a read that was told of another revision', async () => {
  const { listen, loads, clock, heard } = withListeners({ revisions: (_args, answer) => answer });
  const slow = new Promise((resolve) => clock.after(10, () => resolve(2), 'foreground'));
  void listen('slow', slow);
  void listen('starter', 1);
  await clock.advance(10);
  publish(loads[0].ctx, 'stream');
  expect([heard, loads.length]).toEqual([['starter'], 1]);
});

test('nor anyone but its starter, once it has turned out to be private', async () => {
  const { listen, loads, heard } = withListeners();
  void listen('starter');
  void listen('joiner');
  expect(() => loads[0].ctx.noStore({ shared: false })).toThrow(/noStore.*shared/);
  loads[0].ctx.noStore({ share: false });
  publish(loads[0].ctx, 'stream');
  expect(heard).toEqual(['starter']);
});

test('a later read does not get a value whose queries could not be traced', async () => {
  const { docs, cache, loads, clock } = withListeners();
  const reads = Promise.all([docs.get(acme), docs.get(acme)]);
  new TrackedCache(cache).doubtRunningLoads();
  loads[0].resolve('old');
  await clock.settle();
  loads[1]?.resolve('new');
  expect(await reads).toEqual(['old', 'new']);
});
