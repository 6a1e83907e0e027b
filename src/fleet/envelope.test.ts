import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { headOf } from './backend.js';
import { decryptDependencies, type Envelope, encryptDependencies, openEnvelope, sealEnvelope } from './envelope.js';
import { crc32ByGzip, Hashes } from './hashes.js';

const SEEDED = { seed: 4, numRuns: 300 };
const SECRET = 'sixteen characters or more';
const tags = fc.array(fc.integer({ min: -(2 ** 52), max: 2 ** 52 }));
const duration = fc.oneof(fc.nat(), fc.double({ min: Number.MIN_VALUE, noNaN: true }));
const envelopes = fc.record<Envelope>(
  {
    epoch: fc.stringMatching(/^[0-9a-f]{20}$/),
    number: fc.nat(),
    kind: fc.constantFrom('value', 'absent', 'error'),
    storedAt: fc.maxSafeNat(),
    freshFor: duration,
    staleWhileRevalidate: duration,
    staleIfError: duration,
    keepPrevious: duration,
    cost: duration,
    resource: fc.maxSafeNat(),
    impliedTags: tags.map(String),
    tags,
    revisions: fc.option(fc.oneof(fc.string(), fc.string({ unit: 'binary' }))),
    dependencies: fc.base64String(),
    value: fc.string({ unit: 'binary' }),
  },
  { noNullPrototype: true },
);

describe.each([
  ['without a secret', new Hashes('', undefined)],
  ['with a secret', new Hashes('', SECRET)],
])('an envelope %s', (_name, hashes) => {
  const key = hashes.key('identity');

  test('opens to what was sealed, under its own key only', () => {
    const property = fc.property(envelopes, (envelope) => {
      const text = Buffer.from(sealEnvelope(envelope, key, hashes)).toString();
      expect(headOf(text)).not.toBe('');
      expect(openEnvelope(text, key, hashes)).toEqual(envelope);
      expect(openEnvelope(text, hashes.key('other'), hashes)).toBeUndefined();
      expect(openEnvelope(text, key, new Hashes('', `${SECRET}!`))).toBeUndefined();
    });
    fc.assert(property, SEEDED);
  });

  test('does not open once it is cut or changed', () => {
    const property = fc.property(envelopes, fc.nat(), fc.string({ maxLength: 3 }), (envelope, place, patch) => {
      const text = sealEnvelope(envelope, key, hashes);
      const at = place % text.length;
      for (const damaged of [text.slice(0, at), text.slice(0, at) + patch + text.slice(at + 1)]) {
        if (damaged !== text) expect(openEnvelope(damaged, key, hashes)).toBeUndefined();
      }
    });
    fc.assert(property, SEEDED);
  });

  test('does not open when a right check covers something else', () => {
    const property = fc.property(
      fc.oneof(
        fc.string(),
        fc.json(),
        fc.array(fc.nat(), { maxLength: 12 }).map((each) => each.join(' ')),
      ),
      (header) => {
        const body = `${header} J1`;
        expect(openEnvelope(`1${hashes.check(key, body)}${body}`, key, hashes)).toBeUndefined();
      },
    );
    fc.assert(property, SEEDED);
  });
});

test('hashes and format 1 are the same in every release', () => {
  const envelope: Envelope = {
    epoch: 'e',
    number: 1,
    kind: 'value',
    storedAt: 2,
    freshFor: 3,
    staleWhileRevalidate: 4,
    staleIfError: 5,
    keepPrevious: 6,
    cost: 7,
    resource: 8,
    impliedTags: '9,-10',
    tags: [11],
    revisions: null,
    dependencies: '',
    value: 'J"é"',
  };
  const outputs = [new Hashes('', undefined), new Hashes('salt', SECRET)].map((hashes) => {
    const key = hashes.key('identity');
    return [hashes.fingerprint, hashes.tag('tag'), key, sealEnvelope(envelope, key, hashes)];
  });
  expect(outputs).toMatchInlineSnapshot(`
    [
      [
        "4wcr7xVhFH1Cq__IJgPSqI",
        3845782315259310,
        "EAmAo-dCnPiSX6nhudigEn",
        "1EAmAo-dCnPiSX6oeekdkpke 1 0 2 3 4 5 6 7 8 9,-10 1 11   J"é"",
      ],
      [
        "x0MtLSRQZqhmCwb5NwtjKf",
        4013350512337805,
        "5rBf_ZWQqdnzq0FDj5uuRR",
        "1C8DOakOJ4f167c2lgiTqO_e 1 0 2 3 4 5 6 7 8 9,-10 1 11   J"é"",
      ],
    ]
  `);
});

test('identities that differ only in a lone surrogate have different keys', () => {
  const hashes = new Hashes('', undefined);
  expect(new Set(['\ud800', '\ud801', '\ufffd', '"\\ud800"'].map((text) => hashes.key(text))).size).toBe(4);
});

test('the CRC for early Node 20 is the same one', () => {
  fc.assert(
    fc.property(fc.string({ unit: 'binary' }), (text) => crc32ByGzip(text) === crc32(text)),
    SEEDED,
  );
});

test('dependencies open only for the identity that holds them', () => {
  const hashes = new Hashes('', undefined);
  const dependencies = [{ definition: 'inner', identity: 'private', revisions: '1' }];
  const text = encryptDependencies(dependencies, hashes.cipherKey('outer'), '0f'.repeat(16));
  expect(Buffer.from(text, 'base64').includes('private')).toBe(false);
  expect(decryptDependencies(text, hashes.cipherKey('outer'))).toEqual(dependencies);
  expect(() => decryptDependencies(text, hashes.cipherKey('other'))).toThrow();
});
