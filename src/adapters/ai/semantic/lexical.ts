import { FILLERS } from './language/lexicon.js';
import { splitWords } from './language/words.js';
import { normalise, SPARSE_WIDTH, type Vector } from './search/vector.js';

/** Calibrations are bound to this. Change it with any change to the vectors, the fillers or the splitting of words. */
export const LEXICAL_ID = 'safehit-lexical-1';

const WEIGHTS = { word: 0.6, start: 0.6, pair: 0.5, letters: 1, filler: 0.35 };
const START_LENGTH = 4;
const GRAM_LENGTH = 3;
const SEEDS = { word: 1, start: 2, pair: 3, letters: 4 };

function hash(seed: number, text: string, from: number, to: number): number {
  let state = Math.imul(seed, 0x9e3779b1);
  for (let at = from; at < to; at++) state = Math.imul(state ^ text.charCodeAt(at), 0x01000193);
  state = Math.imul(state ^ (state >>> 15), 0x85ebca6b);
  return state ^ (state >>> 13);
}

/** Hashes a text's words, their starts, their runs of three letters and its pairs of words. It learns nothing. */
export function embedLexically(text: string): Vector {
  const features = new Map<number, number>();
  const add = (hashed: number, weight: number): void => {
    const id = hashed & (SPARSE_WIDTH - 1);
    if (weight > (features.get(id) ?? 0)) features.set(id, weight);
  };
  let previousStart = 0;
  let previousWeight = 0;
  for (const { text: word } of splitWords(text)) {
    const weight = FILLERS.has(word) ? WEIGHTS.filler : 1;
    const startLength = Math.min(word.length, START_LENGTH);
    const start = hash(SEEDS.start, word, 0, startLength);
    add(hash(SEEDS.word, word, 0, word.length), WEIGHTS.word * weight);
    add(start, WEIGHTS.start * weight);
    add(hash(SEEDS.pair + previousStart, word, 0, startLength), WEIGHTS.pair * Math.sqrt(weight * previousWeight));
    const padded = `<${word}>`;
    const gramWeight = (WEIGHTS.letters * weight) / Math.sqrt(word.length);
    for (let at = 0; at < word.length; at++) add(hash(SEEDS.letters, padded, at, at + GRAM_LENGTH), gramWeight);
    previousStart = start;
    previousWeight = weight;
  }
  const buffer = new ArrayBuffer(8 * features.size);
  const ids = new Int32Array(buffer, 0, features.size);
  const values = new Float32Array(buffer, 4 * features.size);
  let at = 0;
  for (const [id, weight] of features) {
    ids[at] = id;
    values[at++] = weight;
  }
  normalise(values);
  return { ids, values };
}
