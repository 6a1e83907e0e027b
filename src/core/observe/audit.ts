import { isDeepStrictEqual } from 'node:util';
import { sleep } from '../clock.js';
import type { DefinitionCore } from '../core.js';
import { askRevisions, dependenciesHold } from '../load/revisions.js';
import { ignore } from '../maybe.js';
import type { Entry } from '../model/entry.js';
import { NEVER } from '../model/log.js';
import type { Parts } from '../model/part.js';
import type { Contract } from '../options/contract.js';

/** A writer commits and then invalidates. A difference counts only if no invalidation follows within this time. */
const GRACE_MS = 3000;

/**
 * Loads a sample of hits again and compares. It finds what no guard can: a write that nobody announced, and a loader
 * that reads something outside its key, since the reload gets this caller's context and not the first one's.
 */
export class Audit {
  private countdown: number;
  private notBefore = -Infinity;

  constructor(
    private readonly core: DefinitionCore,
    private readonly rates: NonNullable<Contract['audit']>,
  ) {
    this.countdown = this.nextGap();
  }

  hit(parts: Parts, context: unknown, entry?: Entry): void {
    if (--this.countdown <= 0) this.sample(parts, context, entry);
  }

  /** Geometric, so that traffic with a period cannot hide a key. */
  private nextGap(): number {
    return 1 + Math.floor(Math.log(1 - this.core.engine.clock.random()) / Math.log(1 - this.rates.sample));
  }

  private sample(parts: Parts, context: unknown, served: Entry | undefined): void {
    const { engine, shelf, fills } = this.core;
    this.countdown = this.nextGap();
    const now = engine.clock.now();
    if (now < this.notBefore || !fills.mayRefresh(parts)) return;
    this.notBefore = now + 1000 / this.rates.perSecond;
    const entry = served ?? engine.memory.peek(shelf, parts);
    // A reload that fails says nothing about the entry.
    if (entry !== undefined && entry.kind !== 'error')
      engine.background(this.compare(parts, context, entry).catch(ignore));
  }

  private async compare(parts: Parts, context: unknown, entry: Entry): Promise<void> {
    const { core } = this;
    const { engine, counters } = core;
    const { revisions } = entry;
    const request = { parts, context, revisions, previous: undefined, sighted: undefined, batch: undefined, depth: 0 };
    const fill = core.fills.create(request, 'private');
    engine.keepRunning(fill);
    fill.start();
    const result = await fill.done;
    const refused = result.kind === 'failed' && result.errorClass === 'refused';
    if (result.kind !== 'loaded' && !refused) return;
    if (result.kind === 'loaded' && isDeepStrictEqual(core.handOut(result.entry), core.handOut(entry))) {
      counters.audited++;
      return;
    }
    await sleep(engine.clock, GRACE_MS, engine.closing, 'background');
    const excused =
      engine.closing.aborted ||
      (engine.trust(engine.clock.now(), 0) !== 'held' && engine.hasMemory) ||
      core.staleSince(undefined, parts, entry) !== NEVER ||
      (await askRevisions(core, parts, context)) !== revisions ||
      !(await dependenciesHold(engine.definitions, entry.dependencies, context));
    if (excused) return;
    counters.audited++;
    counters.auditMismatches++;
    await engine.invalidate([core.shelf.implied.resource(parts)], { wait: false });
  }
}
