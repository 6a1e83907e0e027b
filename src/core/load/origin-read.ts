// What an adapter that watches an origin, such as a database pool, may tell the load that is reading from it.
import type { Engine } from '../engine.js';
import { currentLoads } from '../scope.js';
import { inheritedBy, type Load } from './load.js';

/** A call to the origin, made on behalf of one load or one batch. It stays valid across callbacks that lose the scope. */
export class OriginRead {
  private constructor(private readonly loads: readonly Load[]) {}

  /** `undefined` outside every load. */
  static current(): OriginRead | undefined {
    const loads = currentLoads() as readonly Load[] | undefined;
    return loads && new OriginRead(loads);
  }

  get definition(): string {
    return this.loads[0].entries.name;
  }

  /** The definition's `originLag`. */
  get lagMs(): number {
    return this.loads[0].lagMs;
  }

  isOf(engine: Engine): boolean {
    return this.loads[0].entries.engine === engine;
  }

  isSameLoad(other: OriginRead | undefined): boolean {
    return this.loads === other?.loads;
  }

  addTags(tags: Iterable<string>): void {
    const { engine } = this.loads[0].entries;
    const ids = Array.from(tags, (tag) => {
      const id = engine.tagId(tag);
      engine.tagNames.remember(id, tag);
      return id;
    });
    inheritedBy(this.loads).addTags(ids);
  }

  /**
   * The value is not stored. Other waiters do not get it either, since no tag says whether a write came before they
   * did. `detail` becomes a warning.
   */
  refuse(detail?: string): void {
    this.spoil('private', detail);
  }

  /** The call failed. A value made in spite of that is not stored; waiters still share an outage, to spare the origin. */
  fail(): void {
    this.spoil('unstorable', undefined);
  }

  private spoil(how: 'unstorable' | 'private', detail: string | undefined): void {
    for (const load of this.loads) {
      load.refuse(detail === undefined ? { reason: 'untracked' } : { reason: 'untracked', detail }, how !== 'private');
      load.spoil(how, undefined);
    }
  }
}
