import type { DefinitionCore } from '../core.js';
import { fromCanonical } from '../model/canonical.js';
import type { Decision, ErrorClass, Evidence, Failure } from '../model/decision.js';
import type { Revisions } from '../model/entry.js';
import type { Read } from '../read/read.js';

type Draft = { -readonly [Field in keyof Evidence]: Evidence[Field] } & { outcome: string; reason: string };

export function decisionOf(read: Read): Decision {
  if (read.bypass !== undefined) return describe(read, 'bypass', read.bypass) as Decision;
  return describe(read, read.hit?.outcome ?? 'miss', read.hit?.reason ?? read.missReason) as Decision;
}

export function failureOf(read: Read, reason: Failure['reason']): Failure {
  return describe(read, 'error', reason) as Failure;
}

export function refreshFailure({ name, tier }: DefinitionCore, errorClass: ErrorClass): Failure {
  const coordination = tier === undefined ? 'process' : 'fleet';
  const evidence = {
    definition: name,
    layer: 'origin',
    coordination,
    refreshStarted: false,
    coalesced: false,
  } as const;
  return { outcome: 'error', reason: 'refresh', errorClass, ...evidence };
}

function describe(read: Read, outcome: string, reason: string): Draft {
  const { core, result, refused } = read;
  const { clock } = core.engine;
  const evidence: Draft = {
    outcome,
    reason,
    definition: core.name,
    layer: read.layer,
    coordination: coordinationOf(read),
    refreshStarted: read.refreshStarted,
    coalesced: read.coalesced,
  };
  // With no answer to describe, as in `explain`, the entry that was turned down is the evidence.
  const entry = read.entry ?? refused;
  if (entry !== undefined && read.bypass === undefined) {
    const now = clock.now();
    const softenedAt = core.staleSince(undefined, read.parts, entry);
    evidence.kind = entry.kind;
    evidence.ageMs = Math.max(0, now - entry.storedAt);
    evidence.freshForMs = Math.min(entry.freshUntil, Number.isFinite(softenedAt) ? softenedAt : Infinity) - now;
    evidence.freshUntil = clock.wallTime() + evidence.freshForMs;
  }
  if (read.revisions !== undefined) {
    const stored = (read.hit === undefined ? refused : entry)?.revisions;
    evidence.revisions = {
      entry: stored === undefined ? undefined : (fromCanonical(stored) as Revisions),
      current: fromCanonical(read.revisions) as Revisions,
    };
  }
  if (read.errorClass !== undefined) evidence.errorClass = read.errorClass;
  if (result?.kind === 'loaded' && result.entry === read.entry) {
    evidence.loadMs = result.loadMs;
    if (result.notStored !== undefined) evidence.notStored = result.notStored;
  }
  return evidence;
}

function coordinationOf({ core, fill, bypass }: Read): Evidence['coordination'] {
  if (bypass !== undefined || fill?.mode === 'private' || core.contract.seams.shareLoads === false) return 'none';
  if (core.tier === undefined) return 'process';
  return fill === undefined || fill.coordinated ? 'fleet' : 'process';
}
