import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseMessage } from './replies.js';

const id = fc.stringMatching(/^[0-9a-f]{1,32}$/);
const tags = fc.array(fc.integer({ min: -(2 ** 52), max: 2 ** 52 }));

test('a record message parses to its record', () => {
  const records = fc.record({ number: fc.nat(), time: fc.maxSafeNat(), author: id, hard: tags, soft: tags });
  const property = fc.property(id, records, (epoch, record) => {
    const { number, time, author, hard, soft } = record;
    const text = `record ${epoch} ${number} ${time} ${author} ${hard} ${soft}`;
    expect(parseMessage(text)).toEqual({ kind: 'record', epoch, record });
  });
  fc.assert(property, { seed: 4 });
});

test('whatever else is published on a channel is ignored', () => {
  const junk = fc.tuple(fc.constantFrom('', 'record ', 'ack ', 'epoch ', 'filled '), fc.string(), fc.string());
  fc.assert(
    fc.property(junk, ([kind, before, after]) => parseMessage(`${kind}${before}!${after}`) === undefined),
    { seed: 4 },
  );
});
