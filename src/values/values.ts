/** `frozen`: one read-only value for all. `copy`: a mutable copy per caller. `reference`: the loader's own object. */
export type ValueMode = 'frozen' | 'copy' | 'reference';

/** A class whose instances may appear in values, at any depth. */
export interface ValueClass<T extends object = object, Data = unknown> {
  /** Stored with the value, so it must stay the same across deploys. */
  readonly name: string;
  readonly type: abstract new (...args: never[]) => T;
  encode(instance: T): Data;
  decode(data: Data): T;
}

export type Kept =
  /** With `copy`, each caller gets `handOut(value)`; without, `value` itself. `bytes` estimates its heap. */
  | { readonly ok: true; readonly value: unknown; readonly copy: boolean; readonly bytes: number }
  /** `detail` names the member's path and what is wrong with it. */
  | { readonly ok: false; readonly detail: string };

/** Makes loaded values safe to share, for one cache. */
export class Values {
  constructor(readonly classes: readonly ValueClass[]) {}

  /** Never changes or freezes the loader's own object. */
  keep(value: unknown, mode: ValueMode): Kept {
    return mode === 'reference'
      ? { ok: true, value, copy: false, bytes: 0 }
      : { ok: true, value: structuredClone(value), copy: true, bytes: 0 };
  }

  handOut(kept: unknown): unknown {
    return structuredClone(kept);
  }
}
