import { describe, expect, onTestFinished, test } from 'vitest';
import { defineSemantic } from '../../src/adapters/ai/index.js';
import { createCache } from '../../src/index.js';
import { lab } from '../lab/command.fixture.js';
import { traceJson } from '../trace/command.fixture.js';
import { pathOf, RELEASES, sample } from './samples.fixture.js';

describe.each(RELEASES)('%s', (release) => {
  const json = (name: string) => JSON.parse(sample(release, name));

  test('a calibration admits a rewording, and no other question', async () => {
    const cache = createCache();
    onTestFinished(() => cache.close());
    const answers = defineSemantic(cache, {
      name: 'support',
      scope: 'public',
      key: ['question'],
      ttl: '1h',
      load: ({ question }: { question: string }) => question.split(' my ')[1],
      semantic: { field: 'question', calibration: json('calibration.json'), answerKey: String, sample: 0 },
    });
    const questions = ['invoice', 'parcel', 'licence'].flatMap((thing) =>
      ['How do I', 'Can I', 'Help me', 'I want to', 'Where do I'].map((opening) => `${opening} renew my ${thing}`),
    );
    await answers.exact.getMany(questions.map((question) => ({ question })));
    const ask = (question: string) => answers.getDetailed({ question });
    expect(await ask('I need to renew the parcel')).toMatchObject({ value: 'parcel', semantic: { outcome: 'hit' } });
    expect(await ask('Steps to rename my router')).toMatchObject({ value: 'router', semantic: { outcome: 'miss' } });
  });

  // A later report may have more members.
  test('a recorded trace gives the same figures', () => {
    const { requests, recordedHitRatio, results } = json('trace-report.json');
    const args = [pathOf(release, 'trace.csv'), '--policy', 'lru,belady', '--capacity', '2,4'];
    expect(traceJson(args)).toMatchObject({ requests, recordedHitRatio, results });
  });

  test('a lab manifest gives the same report', () => {
    const { status, stderr, read } = lab(['--out', 'r.json', '--self-test'], sample(release, 'lab-manifest.json'));
    expect(status, stderr).toBe(0);
    expect(JSON.parse(read('r.json'))).toMatchObject(json('lab-report.json'));
  });
});
