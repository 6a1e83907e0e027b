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
/** What keyboards put for an apostrophe. NFKC would make a space of the acute accent. */
const APOSTROPHE = /(?<=\p{L})[’‘`´ʼ′](?=\p{L})/gu;
const IRREGULAR_NOT = /\b(?:cannot|can'?t|won'?t)\b/gi;
const REGULAR_NOT = /\b(is|are|was|were|do|does|did|has|have|had|could|would|should|must|might|need|sha|ai) ?n'?t\b/gi;

export interface Word {
  /** In lower case. */
  readonly text: string;
  /** It has a capital letter that the start of a sentence does not explain. */
  readonly capitalised: boolean;
}

/** Splits a text into words, with contracted negations spelt out. */
export function splitWords(raw: string): Word[] {
  const text = raw
    .replace(APOSTROPHE, "'")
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

const NOTATION = new RegExp(
  [
    '(?<!\\S)--?\\p{L}[\\p{L}-]*', // a command's flag
    '(?<!\\S)[^\\s@]+@[\\w.-]*\\w', // an address
    '\\p{No}', // a power or an index
    '(?<=\\d ?)[KMGT]i?[Bb]\\b', // bits or bytes
    '(?<=\\d)!',
    '(?<=(?<![\\p{L}\\p{N}])\\p{L} ?)[-/](?= ?\\p{L}(?!\\p{L}))', // x - y
  ].join('|'),
  'gu',
);
const OPERATOR = /[+*^×÷=&|]|[\d)] ?[-/] ?[\d(]/;
const BRACKET = /\( ?\w*|\b\w* ?\)/g;

/** The marks and letter case that matter in formulas and commands, and that `splitWords` loses. */
export function notationOf(text: string): string[] {
  const brackets = (OPERATOR.test(text) && text.match(BRACKET)) || [];
  return [...(text.match(NOTATION) ?? []), ...brackets.map((bracket) => bracket.replace(' ', ''))];
}
