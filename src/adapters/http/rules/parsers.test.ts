import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formatDate, parseDate } from './dates.js';
import { parseDirectives, parseTargeted } from './directives.js';
import { headOf } from './fields.js';
import { profileOf } from './profile.js';
import { rangeOf } from './ranges.js';
import { CacheRequest } from './request.js';
import { assess } from './storage.js';
import { encodeTag, tagsOf } from './tags.js';
import { listsEtag } from './validation.js';
import { selectionOf } from './variants.js';

const NOW = Date.UTC(2030, 0);
const check = (property) => fc.assert(property, { seed: 9111, numRuns: 500 });
const requestWith = (fields) => new CacheRequest('GET', 'http', 'a', '/', fields, {});
const noise = fc
  .array(fc.constantFrom(...',;=" \\-*019', 'max-age', 'public', 'bytes', 'W/', 'GMT'))
  .map((parts) => parts.join(''));

test('a date is read back in each of its three forms', () => {
  check(
    fc.property(fc.integer({ min: 4e8, max: 3.4e9 }), (seconds) => {
      const date = new Date(seconds * 1000);
      const [short, day, month, year, time] = formatDate(+date).replace(',', '').split(' ');
      const long = date.toLocaleDateString('en-US', { weekday: 'long', timeZone: 'UTC' });
      const forms = [
        formatDate(+date),
        `${long}, ${day}-${month}-${year.slice(2)} ${time} GMT`,
        `${short} ${month} ${day.replace(/^0/, ' ')} ${time} ${year}`,
      ];
      expect(forms.map((form) => parseDate(form, NOW))).toEqual([+date, +date, +date]);
    }),
  );
  for (const bad of ['0', '2030', 'Sat, 30 Feb 2030 00:00:00 GMT', 'Tue, 01 Jan 2030 24:00:00 GMT'])
    expect(parseDate(bad, NOW)).toBeUndefined();
});

test('directives survive case, spacing and quoted neighbours', () => {
  check(
    fc.property(fc.nat(), noise, fc.mixedCase(fc.constant('max-age')), (seconds, inner, name) => {
      const directives = parseDirectives(`x=${JSON.stringify(inner)} , ${name}=${seconds},y`);
      expect([[...directives.keys()], directives.get('max-age')]).toEqual([['x', 'max-age', 'y'], `${seconds}`]);
    }),
  );
});

test('no noise before it hides a final private, and none makes a time that is not a number', () => {
  check(
    fc.property(noise, noise, noise, (directives, age, targeted) => {
      const assessed = (control) => {
        const fields = { 'cache-control': control, 'cdn-cache-control': targeted, age, expires: age, etag: '"a"' };
        return assess(requestWith({}), headOf(200, '', Object.entries(fields)), profileOf('proxy', 'public'), {
          sentAt: NOW,
          receivedAt: NOW,
        });
      };
      expect(assessed(`${directives}, private`)).toBe('private');
      const head = assessed(directives);
      if (typeof head !== 'string') expect(head.lifetime >= 0 && head.bornAt <= NOW).toBe(true);
      expect(parseTargeted(targeted)?.size).not.toBe(0);
    }),
  );
  expect(parseDirectives(`max-age=60, ${'"\\'.repeat(8000)}`).has('no-store')).toBe(true);
});

test('a range lies inside the body, and is what was asked for', () => {
  const end = fc.option(fc.nat(30), { nil: '' });
  check(
    fc.property(end, end, fc.integer({ min: 1, max: 20 }), (from, to, length) => {
      const all = Array.from({ length }, (_, i) => i);
      const range = rangeOf(requestWith({ range: `bytes=${from}-${to}` }), {}, length, NOW);
      if (from === '' ? to === '' : to !== '' && to < from) return void expect(range).toBe('whole');
      const wanted = all.filter((i) => (from === '' ? i >= length - to : i >= from && (to === '' || i <= to)));
      expect(range).toEqual(wanted.length === 0 ? 'unsatisfiable' : { first: wanted[0], last: wanted.at(-1) });
    }),
  );
});

test('an ETag is found in a list exactly when it is a member', () => {
  const etag = fc.stringMatching(/^[a, ]{0,3}$/).map((text) => `"${text}"`);
  check(
    fc.property(
      fc.array(etag),
      etag,
      (list, tag) => listsEtag(list.map((member) => `W/${member}`).join(', '), tag) === list.includes(tag),
    ),
  );
});

test('different values of the fields in Vary give different selections', () => {
  const values = fc.record(
    { a: fc.stringMatching(/^[-1:]{0,3}$/), constructor: fc.stringMatching(/^[-1:]{0,3}$/) },
    { requiredKeys: [] },
  );
  const seen = new Map();
  check(
    fc.property(values, (fields) => {
      const selection = selectionOf(['a', 'constructor'], requestWith({ ...fields }));
      const text = JSON.stringify(Object.entries(fields).sort());
      expect(seen.get(selection) ?? text).toBe(text);
      seen.set(selection, text);
    }),
  );
});

test('any tag comes back from a header', () => {
  check(
    fc.property(fc.array(fc.string({ unit: 'binary', minLength: 1 })), (tags) => {
      expect(tagsOf({ 'cache-tag': tags.map(encodeTag).join(', ') })).toEqual(expect.arrayContaining(tags));
      expect(tagsOf({ 'surrogate-key': tags.map(encodeTag).join(' ') })).toEqual(expect.arrayContaining(tags));
    }),
  );
});

test('Forwarded separates entries by all but its addresses', () => {
  const settingOf = (forwarded) => requestWith({ forwarded }).setting;
  expect(settingOf('for=192.0.2.1;proto=https')).toBe(settingOf('for="[2001:db8::1]";proto=https'));
  check(fc.property(noise, (text) => settingOf(`for=a${text};host=x`) !== settingOf(`for=a${text};host=y`)));
});
