import {
  type Args,
  checkFraction,
  checkOptionNames,
  checkType,
  invalidOption,
  type MaybePromise,
} from '../../../core/port.js';
import { type Calibration, checkCalibration } from './calibration/format.js';
import { checkEmbedderName, type Embedder } from './embedder.js';

/** Why a definition went back to exact matching. */
export type SemanticFallback = 'over-budget' | 'embedder-changed';

export interface SemanticOptions<A = Args, V = unknown, F extends string = string> {
  /** The key field that holds the question. Every other field must match exactly. */
  field: F;
  /** What `safehit semantic calibrate` wrote, parsed. */
  calibration: Calibration;
  /** The one that the calibration was made with. Default `'lexical'`. */
  embedder?: Embedder | undefined;
  /**
   * Names an answer, so that the gate can tell which neighbours agree. By default two values agree when they are
   * equal. Generated prose never is, so return what it was made from: an intent, an article's id.
   */
  answerKey?: ((value: NonNullable<V>) => string | number) | undefined;
  /** Says whether `served` was a right answer, given a `fresh` one. Anything but `true` counts as a false hit. */
  judge?: ((check: { args: A; served: V; fresh: V }) => MaybePromise<boolean>) | undefined;
  /** The share of semantic hits that are loaded anyway, in the background, for `judge`. Default 0.05. */
  sample?: number | undefined;
  /** Called when the definition falls back to exact matching. Default: a process warning. */
  onFallback?: ((reason: SemanticFallback) => void) | undefined;
}

export interface SemanticSettings extends SemanticOptions {
  embedder: Embedder;
  sample: number;
}

const NAMES = ['field', 'calibration', 'embedder', 'answerKey', 'judge', 'sample', 'onFallback'];

export function parseSemanticOptions(options: SemanticOptions, key: unknown, where: string): SemanticSettings {
  checkOptionNames(options, NAMES, `${where}: semantic`);
  const at = (option: string): string => `${where}: semantic.${option}`;
  const { field, embedder = 'lexical' } = options;
  if (!Array.isArray(key) || !key.includes(field) || /^(tenant|principal)$|\?$/.test(field)) {
    throw invalidOption(at('field'), 'a required field of key, other than tenant and principal');
  }
  const calibration = checkCalibration(options.calibration, at('calibration'));
  checkEmbedderName(embedder, calibration.embedder);
  for (const name of ['answerKey', 'judge', 'onFallback'] as const) checkType(options[name], 'function', at(name));
  const sample = checkFraction(options.sample ?? 0.05, at('sample'));
  if (sample > 0 && options.judge === undefined) {
    throw invalidOption(
      at('judge'),
      'a function that checks sampled hits; only with sample: 0 does nothing watch the budget',
    );
  }
  return { ...options, calibration, embedder, sample };
}
