/** A smaller body fits a socket's own buffer, so no client can hold it here. */
const SMALL_BYTES = 128 * 1024;

/** The budget for bodies on their way: those being recorded, and whole ones that clients are still receiving. */
export class Transit {
  private used = 0;
  /** Any number of clients share one stored body. */
  private readonly holders = new Map<ArrayBufferLike, number>();

  constructor(private readonly limit: number) {}

  get bytes(): number {
    return this.used;
  }

  hasRoom(bytes: number): boolean {
    return this.used + bytes <= this.limit;
  }

  /** Takes `bytes` of the budget, or with a negative number gives them back. */
  charge(bytes: number): void {
    this.used += bytes;
  }

  admits(body: Uint8Array): boolean {
    return isSmall(body.length) || this.holders.has(body.buffer) || this.hasRoom(body.buffer.byteLength);
  }

  /** Counts a body, which the store may drop meanwhile, until the function that it returns is first called. */
  hold(body: Uint8Array): (() => void) | undefined {
    if (isSmall(body.length)) return undefined;
    let buffer: ArrayBufferLike | undefined = body.buffer;
    this.count(buffer, 1);
    return () => {
      if (buffer !== undefined) this.count(buffer, -1);
      buffer = undefined;
    };
  }

  private count(buffer: ArrayBufferLike, change: 1 | -1): void {
    const before = this.holders.get(buffer) ?? 0;
    const after = before + change;
    if (after === 0) this.holders.delete(buffer);
    else this.holders.set(buffer, after);
    if (before === 0 || after === 0) this.charge(change * buffer.byteLength);
  }
}

/** A caller of `fetch` may drop a response without reading it, and then nothing closes its reader. */
const dropped =
  typeof FinalizationRegistry === 'function' ? new FinalizationRegistry<Charge>((charge) => charge.end()) : undefined;

/** One recording's share of the budget. It lasts until it is ended, or until what keeps the chunks is collected. */
export class Charge {
  private bytes = 0;
  private hasEnded = false;

  constructor(
    private readonly transit: Transit,
    keeper: object,
  ) {
    dropped?.register(keeper, this, this);
  }

  raiseTo(bytes: number): void {
    if (this.hasEnded || bytes <= this.bytes) return;
    this.transit.charge(bytes - this.bytes);
    this.bytes = bytes;
  }

  end(): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.transit.charge(-this.bytes);
    dropped?.unregister(this);
  }
}

/** Small bodies go on being stored and served while large ones have taken the budget. */
export function isSmall(bytes: number): boolean {
  return bytes <= SMALL_BYTES;
}
