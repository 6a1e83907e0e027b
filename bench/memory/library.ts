export interface Args {
  readonly tenant: string;
  readonly id: string | number;
  readonly principal?: string;
  readonly locale?: string;
}

/** What every library is asked to cache. */
export interface Plan {
  /** One for each definition. */
  readonly loaders: readonly ((args: Args) => Promise<unknown>)[];
  /** Entries, over all definitions. */
  readonly capacity: number;
  /** Adds `principal` and `locale` to `tenant` and `id`. */
  readonly wideKey?: boolean;
  readonly tags?: (args: Args) => string[];
  readonly revisions?: (args: Args) => Record<string, number>;
  readonly authorize?: (args: Args) => boolean;
  /** Whether callers must be kept from changing each other's value, which a peer does by cloning it. */
  readonly isolated?: boolean;
}

/** One definition, or a peer's nearest thing to it. */
export interface Reader {
  get(args: Args): Promise<unknown>;
  getIfFresh?(args: Args): unknown;
  getMany?(argsList: Args[]): Promise<unknown[]>;
  invalidateTag?(tag: string): Promise<unknown>;
}

/** Imports a library, and returns what opens a reader for each loader of a plan. */
export type Library = () => Promise<(plan: Plan) => Reader[]>;

export const TTL_MS = 600_000;
