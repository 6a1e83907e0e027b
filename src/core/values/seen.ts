const SCANNED_PAIRS = 16;

/** From each object that a walk has met to its copy. Most values hold a few objects, where a scan beats a `Map`. */
export class Seen {
  private first: object | undefined = undefined;
  private firstCopy: object | undefined = undefined;
  private pairs: object[] | undefined = undefined;
  private rest: Map<object, object> | undefined = undefined;

  get(source: object): object | undefined {
    if (source === this.first) return this.firstCopy;
    const { pairs } = this;
    if (pairs === undefined) return undefined;
    for (let index = 0; index < pairs.length; index += 2) if (pairs[index] === source) return pairs[index + 1];
    return this.rest?.get(source);
  }

  add(source: object, copy: object): void {
    if (this.first === undefined) {
      this.first = source;
      this.firstCopy = copy;
    } else if (this.pairs === undefined) {
      this.pairs = [source, copy];
    } else if (this.pairs.length < 2 * SCANNED_PAIRS) {
      this.pairs.push(source, copy);
    } else {
      this.rest ??= new Map();
      this.rest.set(source, copy);
    }
  }
}
