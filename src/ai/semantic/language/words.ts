/** Scripts written without spaces give one word per character. Symbols are words, since `2 + 2` is not `2 * 2`. */
const UNSPACED = '\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}';
const WORD = new RegExp(
  [
    `[${UNSPACED}]`,
    '(?:(?<![\\p{L}\\p{N}])[-.])?\\p{N}+(?:[.,:/-]\\p{N}+)*',
    `(?:(?![${UNSPACED}])[\\p{L}\\p{M}_])+`,
    '(?!`)[\\p{S}%#*@]',
    '(?<=\\p{N} )[-/](?= \\p{N})',
    '!(?==)',
  ].join('|'),
  'gu',
);
const IRREGULAR_NOT = /\b(?:cannot|can['’]?t|won['’]?t)\b/gi;
const REGULAR_NOT = /\b(is|are|was|were|do|does|did|has|have|had|could|would|should|must|need|ai) ?n['’]?t\b/gi;

export interface Word {
  /** In lower case. */
  readonly text: string;
  /** It has a capital letter that the start of a sentence does not explain. */
  readonly capitalised: boolean;
}

/** Splits a text into words, with contracted negations spelt out. */
export function splitWords(raw: string): Word[] {
  const text = raw
    .normalize('NFKC')
    .replace(IRREGULAR_NOT, (word) => (/^w/i.test(word) ? 'will not' : 'can not'))
    .replace(REGULAR_NOT, '$1 not');
  const words: Word[] = [];
  let end = 0;
  for (const { 0: word, index } of text.matchAll(WORD)) {
    const lower = word.toLowerCase();
    const startsSentence = (): boolean => end === 0 || /[.?!\n]/.test(text.slice(end, index));
    const capitalised = lower !== word && lower !== 'i' && (word.slice(1) !== lower.slice(1) || !startsSentence());
    words.push({ text: lower, capitalised });
    end = index + word.length;
  }
  return words;
}

/** Takes off the commonest English endings, so that `charges`, `charged` and `charging` agree. */
export function stem(word: string): string {
  return word.replace(/(?<=...)(?:ing|ed|es|e|(?<!s)s)$/, '');
}
