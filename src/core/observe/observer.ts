import { channel } from 'node:diagnostics_channel';
import type { DefinitionCore } from '../core.js';
import type { Decision, ErrorClass, Failure } from '../model/decision.js';
import type { Entry } from '../model/entry.js';
import { hashText } from '../model/hash.js';
import type { Parts } from '../model/part.js';
import type { Read } from '../read/read.js';
import { decisionOf, failureOf, refreshFailure } from './evidence.js';

/** The name of the `diagnostics_channel` that carries a `DecisionEvent` for every read. */
export const DECISION_CHANNEL = 'safehit:decision';

/** A finished read, for logs. */
export type DecisionEvent = (Decision | Failure) & {
  readonly namespace: string;
  /** 13 hex digits of the salted identity: the same key gives the same hash, and no field can be read from it. */
  readonly keyHash: string;
  /** The same for the tenant; `''` in public scope. */
  readonly tenantHash: string;
  /** The entry's weight and cost; 0 without one. */
  readonly bytes: number;
  readonly cost: number;
};

/** Hooks off the hit path, for metrics and tracing. */
export interface Probe {
  /** Wraps one call of a loader. It must call `load` once and return what that returns. */
  aroundLoad?(call: { readonly definition: string; readonly background: boolean }, load: () => unknown): unknown;
  staleAnswer?(definition: string, outcome: string, ageMs: number): void;
}

const decisions = channel(DECISION_CHANNEL);

/** Tells listeners what one cache decides. Nothing that they throw reaches a read. */
export class Observer {
  probes: readonly Probe[] = [];
  private listeners: readonly ((event: DecisionEvent) => void)[] = [];

  private readonly channel = decisions;
  private listened = false;

  /** While it is true, hits take the long way, so that each has a decision. */
  get watched(): boolean {
    return this.listened || this.channel.hasSubscribers;
  }

  /** Returns a function that stops listening. */
  listen(listener: (event: DecisionEvent) => void): () => void {
    const own = (event: DecisionEvent): void => listener(event);
    this.listeners = [...this.listeners, own];
    this.listened = true;
    return () => {
      this.listeners = this.listeners.filter((other) => other !== own);
      this.listened = this.listeners.length > 0;
    };
  }

  /** Returns a function that removes the probe. */
  addProbe(probe: Probe): () => void {
    this.probes = [...this.probes, probe];
    return () => {
      this.probes = this.probes.filter((other) => other !== probe);
    };
  }

  publish(read: Read, failure: Failure['reason'] | undefined): void {
    this.emit(failure === undefined ? decisionOf(read) : failureOf(read, failure), read.core, read.parts, read.entry);
  }

  refreshFailed(core: DefinitionCore, parts: Parts, errorClass: ErrorClass): void {
    if (this.watched) this.emit(refreshFailure(core, errorClass), core, parts, undefined);
  }

  private emit(decision: Decision | Failure, core: DefinitionCore, parts: Parts, entry: Entry | undefined): void {
    const event: DecisionEvent = Object.assign(decision, {
      namespace: core.engine.namespace,
      keyHash: keyHash(core, parts),
      tenantHash: core.contract.schema.scope === 'public' ? '' : saltedHash(String(parts[0]), core.engine.salt),
      bytes: entry?.bytes ?? 0,
      cost: entry?.cost ?? 0,
    });
    for (const listener of this.listeners) quietly(() => listener(event));
    if (decisions.hasSubscribers) decisions.publish(event);
  }

  staleAnswer(definition: string, outcome: string, ageMs: number): void {
    for (const probe of this.probes) quietly(() => probe.staleAnswer?.(definition, outcome, ageMs));
  }
}

export function keyHash({ contract, engine }: DefinitionCore, parts: Parts): string {
  return saltedHash(contract.schema.identity(parts), engine.salt);
}

function saltedHash(text: string, salt: string): string {
  const hash = hashText(text + salt, 0);
  // In two halves, because a small integer turns into text many times quicker.
  const hex = (bits: number, digits: number): string => (bits | 0).toString(16).padStart(digits, '0');
  return hex(hash / 2 ** 24, 7) + hex(hash % 2 ** 24, 6);
}

/** Runs a listener whose failure must harm nothing. */
export function quietly(listener: () => unknown): void {
  try {
    const outcome = listener();
    if (outcome instanceof Promise) outcome.catch(warn);
  } catch (error) {
    warn(error);
  }
}

let warned = false;

function warn(error: unknown): void {
  if (warned) return;
  warned = true;
  process.emitWarning(`A listener threw, and further failures are not reported: ${error}`, {
    code: 'SAFEHIT_LISTENER',
  });
}
