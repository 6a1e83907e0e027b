// A provider's connection can hang. Retries and newcomers who joined that call would keep it alive for each other,
// and all of them would time out.
import { coreOf, type DefinitionCore, type Fill } from '../../../core/port.js';
import type { RequestArgs, Who } from '../scope.js';

/** One definition's calls that a caller has given up on, while others still wait. */
export class Stalls {
  private readonly core: DefinitionCore;
  private readonly doubted = new Set<Fill>();

  constructor(definition: unknown) {
    this.core = coreOf(definition, 'safehit/ai');
  }

  /**
   * The key to read. Past a doubted call that has yet to say anything, it is a spare key of the same identity. Newcomers
   * share one call there, and the first call, which may only be slow, can still be stored.
   */
  keyFor(who: Who, request: string): RequestArgs {
    const args = { ...who, request };
    const fill = this.doubted.size === 0 ? undefined : this.fillOf(args);
    const stalled = fill !== undefined && this.doubted.has(fill) && fill.load?.partial === undefined;
    return stalled ? this.keyFor(who, `${request}+`) : args;
  }

  /** A caller has stopped waiting for these. An SDK's timeout looks like any other abort. */
  gaveUpOn(argsList: readonly RequestArgs[]): void {
    for (const args of argsList) {
      const fill = this.fillOf(args);
      if (fill === undefined || this.doubted.has(fill)) continue;
      this.doubted.add(fill);
      void fill.done.then(() => this.doubted.delete(fill));
    }
  }

  private fillOf(args: RequestArgs): Fill | undefined {
    return this.core.fills.find(this.core.contract.schema.read(args));
  }
}
