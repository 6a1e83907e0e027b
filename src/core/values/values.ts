import { ClassRegistry, type ValueClass } from './classes.js';
import { Freezer, handOut } from './freezer.js';
import { Shapes, weighInPlace } from './heap.js';
import { explainRefusal } from './refusal.js';

export type { ValueClass } from './classes.js';

/** `frozen`: one read-only value for all. `copy`: a mutable copy per caller. `reference`: the loader's own object. */
export type ValueMode = 'frozen' | 'copy' | 'reference';

export type Kept =
  /**
   * With `copy`, `value` is a template that no user code may see, and each caller gets `handOut(value)`.
   * Without, each gets `value` itself. `bytes` estimates its heap. With `local`, no other process could rebuild the
   * value, and `encodeValue` would throw.
   */
  | {
      readonly ok: true;
      readonly value: unknown;
      readonly copy: boolean;
      readonly bytes: number;
      readonly local?: true;
    }
  /** `detail` names the member's path and what is wrong with it. */
  | { readonly ok: false; readonly detail: string };

/** Makes loaded values safe to share, for one cache. */
export class Values {
  readonly registry: ClassRegistry;
  private readonly shapes = new Shapes();

  constructor(classes: readonly ValueClass[] = []) {
    this.registry = new ClassRegistry(classes);
  }

  /** Never changes or freezes the loader's own object, and never throws. */
  keep(value: unknown, mode: ValueMode): Kept {
    return this.protect(value, mode, false);
  }

  /** `keep` without the copy, for a tree fresh from `JSON.parse` that nobody else holds. */
  adopt(parsed: unknown, mode: ValueMode): Kept {
    return this.protect(parsed, mode, true);
  }

  /** One caller's value, from the `value` of a `Kept` in the modes `frozen` and `copy`. */
  handOut(kept: unknown): unknown {
    return handOut(kept);
  }

  private protect(source: unknown, mode: ValueMode, parsed: boolean): Kept {
    try {
      if (mode === 'reference')
        return { ok: true, value: source, copy: false, bytes: weighInPlace(source, this.shapes) };
      const freezer = new Freezer(this.registry, this.shapes, mode === 'frozen', parsed);
      const value = freezer.keep(source, 0);
      // A `decode` that fails must keep the value out of the cache, not fail every hit.
      if (freezer.hasEncoded) handOut(value);
      const kept = { ok: true, value, copy: freezer.mutables > 0, bytes: freezer.bytes } as const;
      return freezer.local ? { ...kept, local: true } : kept;
    } catch (error) {
      return { ok: false, detail: explainRefusal(error) };
    }
  }
}
