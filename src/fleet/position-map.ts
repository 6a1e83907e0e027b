const CAPACITY = 65_536;

/** For the latest numbers of the shared log: where the local log stood before the following record was applied. */
export class PositionMap {
  /** The last record applied. */
  applied = 0;
  private first = 0;
  private readonly before: number[] = [];

  /** Begins again at `number`, knowing nothing earlier. */
  reset(number: number): void {
    this.first = number;
    this.applied = number;
    this.before.length = 0;
  }

  /** The next record is about to be applied to a local log that stands at `position`. */
  advance(position: number): void {
    this.before[(this.applied - this.first) % CAPACITY] = position;
    this.applied++;
  }

  /** A local position that every record after `number` lies beyond, or -1 if some are forgotten. */
  positionOf(number: number, current: number): number {
    if (number >= this.applied) return current;
    if (number < this.first || number < this.applied - CAPACITY) return -1;
    return this.before[(number - this.first) % CAPACITY];
  }
}
