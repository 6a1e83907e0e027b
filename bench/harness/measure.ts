/** Runs one round in the contender's process and returns its figure, in the measure's unit. */
export type Round = () => number | Promise<number>;

/** Sets a contender up, once, in a process of its own. Import its library here, so that no other process loads it. */
export type Contender = () => Round | Promise<Round>;

export interface Measure {
  /** The command line's arguments select measures by a part of this name. */
  readonly name: string;
  /** Default `'ns'`. */
  readonly unit?: string;
  /** For rates. Default: lower is better. */
  readonly higherIsBetter?: boolean;
  /** The first is the subject. Each ratio says how many times better it is than another contender. */
  readonly contenders: Readonly<Record<string, Contender>>;
  /** By contender, the least ratio aimed for. */
  readonly targets?: Readonly<Record<string, number>>;
  /** The worst figure that the subject should have. */
  readonly limit?: number;
  /** Counted rounds. Default 5. */
  readonly rounds?: number;
  /** Rounds run first and not counted. Default 2. */
  readonly warmUps?: number;
}

/** Each contender's figures, in the order of the rounds. */
export type Figures = ReadonlyMap<string, readonly number[]>;
