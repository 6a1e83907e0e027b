const SPACE = 32;
const ZERO = 48;

/**
 * Reads the fields of an entry's header in place, several times quicker than `split` or `JSON.parse`. Each field ends
 * with a space.
 */
export class Header {
  /** False once a field was missing, or was not the number that it should be. */
  isValid = true;

  constructor(
    private readonly source: string,
    /** Where the next field begins. */
    public at: number,
  ) {}

  text(): string {
    const { source, at } = this;
    if (source.charCodeAt(at) === SPACE) {
      this.at++;
      return '';
    }
    const end = source.indexOf(' ', at);
    if (end < 0) this.isValid = false;
    else this.at = end + 1;
    return source.slice(at, end);
  }

  number(): number {
    const { source, at } = this;
    let whole = 0;
    let end = at;
    for (let digit = source.charCodeAt(end) - ZERO; digit >= 0 && digit <= 9; digit = source.charCodeAt(++end) - ZERO) {
      whole = whole * 10 + digit;
    }
    if (end > at && source.charCodeAt(end) === SPACE && whole <= Number.MAX_SAFE_INTEGER) {
      this.at = end + 1;
      return whole;
    }
    const number = Number.parseFloat(this.text());
    if (Number.isNaN(number)) this.isValid = false;
    return number;
  }

  /** A count, then that many numbers. */
  numbers(): number[] {
    const numbers: number[] = [];
    for (let count = this.number(); count > 0 && this.isValid; count--) numbers.push(this.number());
    return numbers;
  }
}
