// A value as text. The first character names the format, and a format's meaning never changes:
// `J` is followed by the value as JSON, and `T` by the JSON of its tagged form (tagged.ts).
import { explainRefusal, Refusal } from './refusal.js';
import { Tagger, Untagger } from './tagged.js';
import type { Kept, ValueMode, Values } from './values.js';

/**
 * Takes the `value` of a `Kept` in the modes `frozen` and `copy`. The text is well-formed Unicode, so it survives UTF-8.
 * It throws only if a class's `encode` or `decode` does, or if the text would outgrow the longest possible string.
 */
export function encodeValue(kept: unknown, values: Values): string {
  try {
    const value = values.handOut(kept);
    const tagger = new Tagger(values.registry);
    const tagged = tagger.tag(value);
    return tagger.isJson ? `J${JSON.stringify(value)}` : `T${JSON.stringify(tagged)}`;
  } catch (error) {
    throw new TypeError(explainRefusal(error));
  }
}

/** Never throws: malformed text, or a class that this process does not know, gives `ok: false`. */
export function decodeValue(text: string, mode: ValueMode, values: Values): Kept {
  try {
    if (text[0] === 'J') return values.adopt(JSON.parse(text.slice(1)), mode);
    if (text[0] === 'T') return values.keep(new Untagger(values.registry).untag(JSON.parse(text.slice(1))), mode);
    return { ok: false, detail: 'value is in a format that this release does not know' };
  } catch (error) {
    return { ok: false, detail: error instanceof Refusal ? explainRefusal(error) : 'value is malformed' };
  }
}
