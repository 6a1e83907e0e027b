// Semantic lookups among 100,000 entries, through `get`, with the index, the vetoes, the gate and the guard.
import { readFileSync } from 'node:fs';
import { parse } from 'csv-parse/sync';
import { type Contender, type Measure, runBenchmark, timeAsync, timeSync } from '../harness/index.js';

const ENTRIES = 100_000;

let state = 1;
function random(): number {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return state / 2 ** 32;
}
const pick = <T>(list: readonly T[]): T => list[Math.floor(random() * list.length)];

/** Distinct questions, each the start of one in BANKING77 and the end of another with the same intent. */
function splicedQuestions(count: number): { text: string; category: string }[] {
  const rows: { text: string; category: string }[] = parse(readFileSync('../shared/ai/banking77_train.csv'), {
    columns: true,
  });
  const byCategory = new Map<string, string[][]>();
  for (const { text, category } of rows)
    byCategory.set(category, [...(byCategory.get(category) ?? []), text.split(' ')]);
  const made = new Map<string, string>();
  while (made.size < count) {
    const { category } = pick(rows);
    const [start, end] = [0, 1].map(() => pick(byCategory.get(category) as string[][]));
    made.set([...start.slice(0, (start.length + 1) / 2), ...end.slice(end.length / 2)].join(' '), category);
  }
  return [...made].map(([text, category]) => ({ text, category }));
}

/** Stands in for a model: the sum of one random vector per word. Its few microseconds are in the figures. */
function wordVectors(width: number): (texts: string[]) => Float32Array[] {
  const known = new Map<string, Float32Array>();
  return (texts) =>
    texts.map((text) => {
      const sum = new Float32Array(width);
      for (const word of text.toLowerCase().split(/\W+/)) {
        const vector =
          known.get(word) ?? Float32Array.from(sum, () => (random() - 0.5) * (1 + Math.min(word.length, 6)));
        known.set(word, vector);
        for (let at = 0; at < width; at++) sum[at] += vector[at];
      }
      return sum;
    });
}

function lookups(width?: number): Contender {
  return async () => {
    const { createCache } = await import('safehit');
    const { calibrate, defineSemantic } = await import('safehit/ai');
    const questions = splicedQuestions(ENTRIES + 5000);
    const embedder = width === undefined ? 'lexical' : wordVectors(width);
    const calibration = await calibrate(questions.slice(0, 800), { budget: 0.2, embedder });
    const answers = defineSemantic(createCache({ maxEntries: ENTRIES }), {
      name: 'answers',
      scope: 'tenant',
      key: ['question'],
      ttl: '1h',
      load: (_args: { tenant: string; question: string }, ctx) => {
        if (ctx.context === undefined) ctx.noStore();
        return ctx.context;
      },
      semantic: { field: 'question', calibration, embedder, sample: 0 },
    });
    for (const [at, { text, category }] of questions.slice(0, ENTRIES).entries()) {
      await answers.exact.get({ tenant: 'acme', question: text }, { context: category });
      // A server's event loop turns, which lets the index's library load.
      if (at % 100 === 0) await new Promise(setImmediate);
    }
    await answers.settled();
    const asked = questions.slice(ENTRIES);
    const round = timeAsync((at) => answers.get({ tenant: 'acme', question: asked[at % asked.length].text }), {
      batch: 50,
      ms: 300,
      time: 'cpu',
    });
    return async () => {
      const ms = (await round()) / 1e6;
      if (answers.stats().semantic.coverage < 0.5) throw new Error('Too few lookups were hits to time the whole path.');
      return ms;
    };
  };
}

const lookup = (name: string, width?: number): Measure => ({
  name: `lookup among 100,000: ${name}`,
  unit: 'ms',
  limit: 5,
  contenders: { safehit: lookups(width) },
});

await runBenchmark([
  lookup('lexical'),
  lookup('1,536 dimensions', 1536),
  {
    name: 'prefix: hash and record a prompt of 8,192 tokens',
    unit: 'ms',
    contenders: {
      safehit: async () => {
        const { PrefixIndex, prefixBlocks } = await import('safehit/ai');
        const execution = { modelRevision: 'm', tokenizerRevision: 't', chatTemplateRevision: 'c', cacheSalt: 'acme' };
        const tokens = Uint32Array.from({ length: 8192 }, () => random() * 100_000);
        const index = new PrefixIndex({ maxTokens: 3_000_000 });
        const round = timeSync((at) => index.record(prefixBlocks(tokens.fill(at, 4096, 4097), execution)), {
          batch: 20,
          time: 'cpu',
        });
        return async () => (await round()) / 1e6;
      },
    },
  },
]);
