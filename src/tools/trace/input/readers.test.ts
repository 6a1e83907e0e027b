import { parse } from 'csv-parse/sync';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Progress } from '../../report/progress.js';
import { traceOf } from '../trace.fixture.js';
import { detectFormat } from './detect-format.js';
import { readTrace } from './read-trace.js';
import { RowScanner } from './rows.js';
import { feed } from './source.js';

/** Reads `content` as the command would, but arriving `step` bytes at a time. */
async function read(content, options = {}, step = 2 ** 16) {
  const head = Buffer.from(content);
  async function* parts() {
    for (let at = 0; at < head.length; at += step) yield head.subarray(at, at + step);
  }
  const source = { head, feed: (reader) => feed(reader, parts(), () => {}), close() {} };
  return readTrace(source, detectFormat(head, options.format), { memory: 2 ** 18, ...options }, new Progress());
}

const quote = (cell) => `"${cell.replaceAll('"', '""')}"`;
const lineEnd = fc.constantFrom('\n', '\r\n', '\r');
const awkward = fc.string({ unit: fc.constantFrom('a', 'é', '語', ',', ';', '\t', '"', '\n', ' '), maxLength: 9 });

test('the row scanner agrees with csv-parse', () => {
  const rows = fc.array(
    fc.array(
      awkward.map((cell) => `<${cell}>`),
      { minLength: 1 },
    ),
    { minLength: 1 },
  );
  const property = fc.property(rows, lineEnd, fc.constantFrom(',', ';', '\t'), (rows, end, delimiter) => {
    const written = (cell) => (/[",;\t\n]/.test(cell) ? quote(cell) : cell);
    const bytes = Buffer.from(rows.map((row) => row.map(written).join(delimiter) + end).join(''));
    const scanner = new RowScanner(delimiter);
    const scanned = [];
    for (let offset = 0; offset < bytes.length; ) {
      offset = scanner.scan(bytes, offset);
      scanned.push(Array.from({ length: scanner.cells }, (_, cell) => scanner.text(bytes, cell)));
    }
    expect(scanned).toEqual(parse(bytes, { delimiter, relax_column_count: true }));
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

function oracleRecord({ key, size }) {
  const record = Buffer.alloc(24, 0xff);
  record.writeUInt32LE(0, 0);
  record.writeBigUInt64LE(BigInt(key), 4);
  record.writeUInt32LE(size, 12);
  return record;
}

const ids = fc.oneof(fc.nat(9), fc.bigInt({ min: 0n, max: 2n ** 64n - 1n })).map(String);
const texts = awkward.map((key) => `k${key}.`);
const lines =
  (write, ...above) =>
  (requests, end) =>
    [...above, ...requests.map(write)].join(end);
const logLine = ({ key, size }) =>
  `::1 - - [17/May/2015:10:05:03 +0000] "GET ${key} HTTP/1.1" 200 ${size} "-" "a \\"b\\""`;

test.each([
  ['a key per line', texts.map((key) => key.replace(/[\n,;\t]/g, '-')), lines(({ key }) => ` ${key}\t`)],
  ['key,size', ids, lines(({ key, size }) => `${key},${size}`)],
  ['CSV', texts, lines(({ key, size }) => `${size},${quote(key)}`, 'size,key')],
  ['TSV', texts, lines(({ key, size }) => `${quote(key)}\tx\t${size}`, 'A title, here', '', 'URL\tnote\tBytes')],
  ['JSON Lines', texts, lines((request) => JSON.stringify(request))],
  ['JSON Lines with 64-bit ids', ids, lines(({ key, size }) => `{"id":${key},"size":${size}}`)],
  ['an access log', ids, lines(logLine)],
  ['oracleGeneral', ids, (requests) => Buffer.concat(requests.map(oracleRecord))],
])('%s reads back what was written, however it arrives', async (name, key, write) => {
  const requests = fc.array(fc.record({ key, size: fc.nat() }), { minLength: 1, maxLength: 20 });
  const property = fc.asyncProperty(requests, lineEnd, fc.integer({ min: 1, max: 50 }), async (requests, end, step) => {
    const { trace } = await read(write(requests, end), {}, step);
    const expected = traceOf(requests);
    expect([trace.keys, trace.hashes]).toEqual([expected.keys, expected.hashes]);
    expect(trace.sizes).toEqual(name === 'a key per line' ? undefined : expected.sizes);
  });
  await fc.assert(property, { seed: 1, numRuns: 40 });
});

test('any bytes give a trace or an error with a code', async () => {
  const pieces = [
    'key',
    'size',
    'time',
    ',',
    '\t',
    '"',
    '\n',
    '\r',
    ' ',
    '1',
    '.',
    '{"key":',
    '}',
    '[',
    '\0',
    '#safehit-trace ',
  ];
  const content = fc.oneof(
    fc.uint8Array({ maxLength: 100 }),
    fc.string({ unit: fc.constantFrom(...pieces), maxLength: 30, size: 'max' }),
  );
  const format = fc.constantFrom(undefined, undefined, 'lines', 'csv', 'jsonl', 'access-log', 'oracle-general');
  const property = fc.asyncProperty(content, format, async (content, format) => {
    const outcome = await read(content, { format }, 7).catch((error) => error);
    if (outcome instanceof Error) expect(outcome.code).toMatch(/^SAFEHIT_/);
    else expect(outcome.requests).toBeGreaterThan(0);
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

const CLEAN = 'time,key,size,cost\n1709287200,a,1200,1.5\n1709287205,b,30,2\n1709287209,a,1200,1.5\n';

test.each(
  Object.entries({
    semicolons: CLEAN.replaceAll(',', ';'),
    'decimal commas': CLEAN.replaceAll(',', ';').replaceAll('.', ','),
    bars: CLEAN.replaceAll(',', '|'),
    spaces: CLEAN.replaceAll(',', '  '),
    'spaces after commas': CLEAN.replaceAll(',', ', '),
    'every cell quoted': CLEAN.replace(/[^,\n]+/g, '"$&"'),
    capitals: CLEAN.replace(/.*/, (header) => header.toUpperCase()),
    'a title and export details': `Requests, March,,\nDate,2024-03-01,,\n,,,\n${CLEAN}`,
    "Excel's sep line": `sep=;\n${CLEAN.replaceAll(',', ';')}`,
    'empty rows': CLEAN.replaceAll('\n', '\n,,,\n  \n'),
    'a trailing separator': CLEAN.replaceAll('\n', ',\n'),
    'a row of totals': `${CLEAN}Total,,2430,5\n`,
    'thousands commas and exponents': CLEAN.replaceAll('1200', '"1,200"').replaceAll('1.5', '15e-1'),
    milliseconds: CLEAN.replace(/^\d+/gm, '$&000'),
    'dates without a zone': CLEAN.replace(/^170928720/gm, '2024-03-01 10:00:0'),
    'dates with an offset': CLEAN.replace(/^170928720(\d)/gm, '2024-03-01T15:30:0$1+0530'),
  }),
)('a table with %s reads as the clean one', async (_, content) => {
  expect((await read(content)).trace).toEqual((await read(CLEAN)).trace);
});

test.each([
  ['a header above one column', 'Key\na\nb\na\n', {}, [0, 1, 0]],
  ['a table whose last column is empty', 'key,note\na,\nb,\na,\n', {}, [0, 1, 0]],
  ['a title above numbers', 'Blocks read on Monday\n7\n8\n7\n', {}, [0, 1, 0]],
  ['a first key that is also a column name', 'page\nhome\npage\n', {}, [0, 1, 0]],
  ['keys with spaces and bars', 'SELECT a|b\nSELECT a|c\nSELECT a|b\n', {}, [0, 1, 0]],
  ['whole lines on request', 'a,b\na,c\na,b\n', { format: 'lines' }, [0, 1, 0]],
  ['a column by number', '1 7 10\n2 8 10\n3 7 10\n', { key: ['2'] }, [0, 1, 0]],
  ['a key of two columns', 'x,y\nab,c\na,bc\nab,c\n', { key: ['x', 'Y'] }, [0, 1, 0]],
  [
    "a key beside each request's own id",
    'X-Request-ID,endpoint,status\nr1,/a,200\nr2,/b,200\nr3,/a,200\n',
    {},
    [0, 1, 0],
  ],
  ['one id in two tenants', 'tenant,id\nx,1\ny,1\nx,1\n', {}, [0, 1, 0]],
  ['a nested member', '{"a":{"b":1}}\n{"a":{"b":2}}\n{"a":{"b":1}}', { key: ['a.b'] }, [0, 1, 0]],
  ['structured keys', '{"key":{"a":1,"b":2}}\n{"key":{"a":2}}\n{"key":{"b":2,"a":1}}', {}, [0, 1, 0]],
  [
    'virtual hosts',
    ['a:80', 'b:80', 'a:80'].map((host) => `${host} ${logLine({ key: '/', size: 1 })}`).join('\n'),
    {},
    [0, 1, 0],
  ],
])('keys are found in %s', async (_, content, options, keys) => {
  expect([...(await read(content, options)).trace.keys]).toEqual(keys);
});

test.each(['tenant,key\nx,1\ny,1\nx,2\n', '{"tenant":"x","key":1}\n{"tenant":"y","key":1}\n{"tenant":"x","key":2}\n'])(
  'each key keeps its tenant',
  async (content) => {
    expect([...(await read(content)).trace.tenants]).toEqual([0, 1, 0]);
  },
);

test("an access log's times keep their seconds and zones", async () => {
  const line = logLine({ key: '/', size: 1 });
  const { trace } = await read([line, line.replace(':03 ', ':59 '), line.replace('+0000', '-0130')].join('\n'));
  expect([...trace.times]).toEqual(
    ['10:05:03', '10:05:59', '11:35:03'].map((time) => Date.parse(`2015-05-17T${time}Z`)),
  );
});

test("an access log's writes and broken requests are left out, and counted", async () => {
  const get = logLine({ key: '/', size: '-' });
  const { requests, notes } = await read([get, get.replace('GET', 'POST'), get.replace(/"GET.*?"/, '"-"')].join('\n'));
  expect(requests).toBe(1);
  expect(notes).toEqual(['Left out, being neither GET nor HEAD: 2 of the requests.']);
});

test.each([
  ['user_id,product_id\n1,2\n', {}, /unclear: it could be any of "user_id", "product_id".*--key/],
  ['id,url\n1,/a\n', {}, /any of "id", "url"/],
  ['1,7,10\n2,8,10\n', {}, /unclear: the file has 3 columns/],
  ['1709287200,7\n1709287201,8\n', {}, /unclear: the file has 2 columns/],
  [CLEAN, { key: ['sku'] }, /no column "sku". The columns are "time", "key"/],
  ['a\nb\n', { size: 'bytes' }, /--size names a column/],
  ['key,size\r\n"a\r\nb",1\r\n\r\nc,big\r\n', {}, /^Line 5: column "size" has "big"/],
  ['key,size\na,-1\n', {}, /^Line 2: column "size" has "-1"/],
  ['key;size\na;15.000\n', {}, /^Line 2: column "size" has "15.000"/],
  ['key;cost\na;1,500\n', {}, /^Line 2: column "cost" has "1,500"/],
  ['key,size\na,1\n,1\n', {}, /^Line 3: the key, in column "key", is empty/],
  ['key,size\na,1\nb\n', {}, /^Line 3: it has 1 cell/],
  ['key,size\na,1\na,b,1\n', {}, /^Line 3: it has 3 cells/],
  ['key,size\na,1\n"b,1\nc,1\n', {}, /^Line 3: a quote is never closed/],
  ['key,size\na,1\n"b"c,1\n', {}, /^Line 3: text follows a closing quote/],
  ['key,time\na,3/1/2024\n', { ttl: 1 }, /^Line 2: column "time" has "3\/1\/2024"/],
  ['key,time\na,9\nb,5\na,1\n', { ttl: 1 }, /Sort it by time/],
  ['a\n', { ttl: 1 }, /--ttl needs times/],
  ['{"key":1}\n{"key":\n', {}, /^Line 2: it is not one whole JSON object/],
  ['{"key":1}\n{"id":1}\n', {}, /^Line 2: the key, "key", is missing/],
  [`{"key":${'['.repeat(99)}${']'.repeat(99)}}`, {}, /^Line 1: the key is nested/],
  [`${logLine({ key: '/', size: 1 })}\nrotated\n`, {}, /^Line 2: it is not in the common or combined/],
  [`a\n${'b'.repeat(2 ** 21)}`, {}, /^Line 2: it is longer than the limit/],
  [Buffer.concat([oracleRecord({ key: 1, size: 1 }), Buffer.alloc(5)]), {}, /^Record 2 is cut short/],
  [Buffer.from('\ufeffkey\na\n', 'utf16le'), {}, /UTF-16/],
  ['#safehit-trace {"version":2}\n', {}, /Upgrade safehit/],
  ['#safehit-trace {"version":1}\n', {}, /header is damaged/],
  ['key,size\n', {}, /no requests/],
])('bad input %# is refused with its cause', async (content, options, message) => {
  await expect(read(content, options)).rejects.toThrow(message);
});

test('it says so when writes count as reads, and when the key may be the wrong column', async () => {
  const notesOn = async (content) => (await read(content)).notes.join(' ');
  expect(await notesOn('op,key\nset,a\nget,a\n')).toContain('Every row counts as a read, whatever "op" says.');
  expect(await notesOn('1 17\n2 18\n3 17\n')).toContain('No key comes twice.');
  expect(await notesOn(CLEAN)).not.toMatch(/twice|as a read/);
  await expect(read('request_id,shard,target\nr1,1,a\nr2,2,a\n')).rejects.toThrow('any of "shard", "target"');
});
