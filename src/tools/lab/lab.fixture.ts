import { checkManifest } from './manifest/parse.js';
import { renderJson } from './output/json.js';
import { runLab } from './run.js';

type Fields = Record<string, unknown>;

export const resource = (id: string, fields: Fields = {}) => ({
  ...{ id, generation: 1, permissionRevision: 1, modelRevision: 'm', tokenizerRevision: 't', adapterRevision: 'a' },
  ...{ multimodalHash: 'h', cacheSalt: 's', bytes: 100, computeUnits: 10, originLatencyMs: 10 },
  ...{ answerId: `${id}-1`, exists: true, ...fields },
});

export const config = (fields: Fields = {}) => ({
  ...{ id: 'safe', policy: 'lru', capacityBytes: 1000, ttlMs: 100, staleWhileRevalidateMs: 0, staleIfErrorMs: 0 },
  ...{ singleflight: true, completeIdentity: true, validateOnRead: true, validatePayload: true, leaseFencing: true },
  ...{ semanticMode: 'off', ...fields },
});

export const ask = (at: number, id: string, fields: Fields = {}) => ({
  ...{ kind: 'request', at, id, cohortId: id, resourceId: 'doc', count: 1, tenantId: 't', principalScope: 'p' },
  ...fields,
});

export const mutate = (at: number, patch: Fields, resourceId = 'doc') => ({ kind: 'mutate', at, resourceId, patch });

export const manifest = (fields: Fields = {}) => ({
  ...{ schemaVersion: 'cache-lab-manifest/v1', lookupLatencyMs: 1, originFailureLatencyMs: 5, leaseMs: 20 },
  ...{ resources: [resource('doc')], configs: [config()], events: [ask(0, 'first')], ...fields },
});

/** The JSON report, as a reader of the file would have it. */
export async function reportOf(input: unknown) {
  return JSON.parse([...renderJson(await runLab(checkManifest(input)))].join(''));
}

/** One config's result. */
export async function replay(events: unknown[], configFields: Fields = {}, fields: Fields = {}) {
  const report = await reportOf(manifest({ events, configs: [config(configFields)], ...fields }));
  return { ...report.results[0], assertions: report.assertions };
}
