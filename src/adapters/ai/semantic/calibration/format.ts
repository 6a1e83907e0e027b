import { SafehitError } from '../../../../index.js';
import type { Fingerprint } from '../embedder.js';
import { PROBES } from '../embedder.js';
import type { Tier } from '../gate/gate.js';
import { SIGNALS } from '../gate/proposal.js';
import type { OperatingPoint } from './certify.js';

export const FORMAT = 'safehit-calibration';
/** A threshold means something only for the signals it was set on: a change to them or to the vetoes needs a new version. */
export const VERSION = 1;

/** A gate, the embedder it belongs to, and the evidence for it. It is plain JSON and holds none of the questions. */
export interface Calibration {
  readonly format: typeof FORMAT;
  readonly version: typeof VERSION;
  /** The highest share of semantic hits that may be false. */
  readonly budget: number;
  readonly confidence: number;
  readonly embedder: Fingerprint;
  readonly data: {
    readonly kind: 'groups' | 'pairs';
    readonly rows: number;
    readonly holdout: 'group' | 'time';
    readonly unseen: number;
  };
  /** Fullest first. */
  readonly tiers: readonly (Tier & { readonly heldOut: Omit<OperatingPoint, 'threshold'> })[];
}

const isListOf = <T>(list: readonly T[] | undefined, test: (item: T, at: number) => boolean): boolean =>
  Array.isArray(list) && list.every(test);

function isTier(tier: Tier, before: Tier | undefined): boolean {
  return (
    [tier?.bias, tier?.threshold, tier?.leastSimilarity, tier?.fromRepeats].every(Number.isFinite) &&
    (before === undefined || tier.fromRepeats < before.fromRepeats) &&
    Number.isInteger(tier.neighbours) &&
    tier.neighbours >= 1 &&
    tier.neighbours <= 64 &&
    SIGNALS.every((signal) => Number.isFinite(tier.weights?.[signal]) && tier.weights[signal] >= 0)
  );
}

function findFault(file: Partial<Calibration> | null | undefined): string | undefined {
  if (file?.format !== FORMAT) return 'it is not the parsed JSON of a calibration file';
  if (file.version !== VERSION) return `its version is not ${VERSION}, the newest that this release of safehit reads`;
  const { budget, embedder, tiers } = file;
  if (!(typeof budget === 'number' && budget > 0 && budget < 1)) return 'its budget is not between 0 and 1';
  const isNamed = embedder?.id === null || typeof embedder?.id === 'string';
  const hasProbes = isListOf(embedder?.probes, (probe) => isListOf(probe, Number.isFinite));
  if (!isNamed || !hasProbes || ![0, PROBES.length].includes(embedder.probes.length)) return 'its embedder is damaged';
  return tiers?.length && isListOf(tiers, (tier, at) => isTier(tier, tiers[at - 1]))
    ? undefined
    : 'its tiers are damaged';
}

export function checkCalibration(value: unknown, where: string): Calibration {
  const fault = findFault(value as Partial<Calibration>);
  if (fault === undefined) return structuredClone(value as Calibration);
  const fix = 'Make one with `safehit semantic calibrate`.';
  throw new SafehitError('SAFEHIT_INVALID_CALIBRATION', `${where} cannot be used: ${fault}. ${fix}`);
}
