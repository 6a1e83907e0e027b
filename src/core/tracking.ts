// What an adapter needs of a cache in order to find its values' dependencies for it.
import { definitionsOf } from './definitions.js';
import type { Engine } from './engine.js';
import type { OriginRead } from './load/origin-read.js';
import { NEVER } from './model/log.js';
import { NO_TAGS } from './model/tags.js';

export class TrackedCache {
  private readonly engine: Engine;

  constructor(cache: unknown) {
    this.engine = definitionsOf(cache).engine;
  }

  /** From now on the cache serves nothing that was loaded without tracking, here or in another process. */
  begin(): void {
    if (this.engine.keyPrefix !== '') return;
    this.engine.keyPrefix = 'tracked ';
    this.doubtRunningLoads();
    this.engine.memory.clear();
  }

  owns(read: OriginRead): boolean {
    return read.isOf(this.engine);
  }

  /** For a read that cannot be traced to its load: none that is running now is stored. `detail` becomes a warning. */
  doubtRunningLoads(detail?: string): void {
    const refusal =
      detail === undefined ? ({ reason: 'untracked' } as const) : ({ reason: 'untracked', detail } as const);
    this.engine.doubt = { before: this.engine.next(), refusal };
  }

  /** Returns a function that says whether `tag` may have been invalidated since the call before. */
  watch(tag: string): () => boolean {
    const { log } = this.engine;
    const id = this.engine.tagId(tag);
    let seen = log.position;
    return () => {
      const since = seen;
      seen = log.position;
      return since !== seen && log.entryStaleSince(NO_TAGS, id, NO_TAGS, since) !== NEVER;
    };
  }
}
