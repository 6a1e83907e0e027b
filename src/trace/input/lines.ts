import { badLine } from '../errors.js';
import type { TraceBuilder } from '../trace-builder.js';
import type { Reader } from './reader.js';
import { afterLineEnd, CR, LF, SPACE } from './rows.js';

/** What is left to say of a line that no reader could finish. */
const TOO_LONG = 'it is longer than the limit of 1 MB. Check that the file is text with one request a line.';
/** Lines per call of the loop, so that V8 optimises it as a function, early, rather than in mid-run. */
const STRIDE = 1024;

/** A key per line. Blank lines, and spaces around a key, do not count. */
export class KeyLines implements Reader {
  private line = 1;

  constructor(private readonly builder: TraceBuilder) {}

  read(bytes: Buffer): number {
    for (let offset = 0; offset < bytes.length; ) offset = this.readSome(bytes, offset);
    return bytes.length;
  }

  stuck(): Error {
    return badLine(this.line, TOO_LONG);
  }

  private readSome(bytes: Buffer, offset: number): number {
    const { builder } = this;
    const { length } = bytes;
    let at = offset;
    for (let count = 0; count < STRIDE && at < length; count++) {
      let start = at;
      for (let byte = bytes[at]; byte > CR || (byte !== LF && byte !== CR); ) byte = bytes[++at];
      let end = at;
      while (end > start && bytes[end - 1] <= SPACE) end--;
      while (start < end && bytes[start] <= SPACE) start++;
      if (end > start) {
        builder.key.addBytes(bytes, start, end);
        builder.add(0, 0, 0, 0);
      }
      at = afterLineEnd(bytes, at);
      this.line++;
    }
    return at;
  }
}

/** Hands each line that is not blank to `onLine`, trimmed, with its number. */
export function textLines(onLine: (text: string, line: number) => void): Reader {
  let line = 1;
  return {
    read(bytes) {
      const texts = bytes.toString().split(bytes.includes(CR) ? /\r\n|\n|\r/ : '\n');
      texts.pop();
      for (const text of texts) {
        const trimmed = text.trim();
        if (trimmed !== '') onLine(trimmed, line);
        line++;
      }
      return bytes.length;
    },
    stuck: () => badLine(line, TOO_LONG),
  };
}
