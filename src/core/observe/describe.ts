import type { Entries } from '../entries.js';
import { formatDuration } from '../model/units.js';
import { layoutOf } from '../store-layout.js';

/** A definition's contract, in words. */
export function describe(entries: Entries): string {
  const { contract, engine } = entries;
  const { schema, ttl, staleWhileRevalidate, staleIfError, serveDisconnected, originLag } = contract;
  const time = formatDuration;
  const layout = engine.tier && layoutOf(engine.tier);
  const resource = schema.fields.filter((field) => field.resource).map((field) => field.name);
  const rows: Record<string, (string | false)[]> = {
    layers: [
      engine.hasMemory && 'memory',
      entries.tier !== undefined && layout?.sharesValues === true && 'redis',
      'origin',
    ],
    scope: [schema.scope, contract.authorize !== undefined && 'authorize runs on every answer'],
    key: [schema.fields.map(({ name, optional }) => (optional ? `${name}?` : name)).join(', ') || 'no fields'],
    freshness: [
      `fresh for ${time(ttl)}`,
      `absent for ${time(contract.negativeTtl)}`,
      staleWhileRevalidate > 0 && `stale for ${time(staleWhileRevalidate)} more while refreshing`,
      staleIfError > 0 && `stale for ${time(staleIfError)} more on a transient error`,
      'a loader may set its own',
    ],
    'max staleness': [
      `${time(ttl + Math.max(staleWhileRevalidate, staleIfError))} after a change that nobody announces`,
      entries.authority.exists && 'none after a change of revisions',
      engine.tier === undefined
        ? 'none after invalidate() in this process, which other processes do not hear'
        : `${serveDisconnected > 0 ? `${time(serveDisconnected)} while cut off from the store, else none` : 'none'} after invalidate() in any process`,
      originLag > 0 && `a replica may lag ${time(originLag)}`,
    ],
    'invalidated by': [
      `invalidate({ ${resource.join(', ')} })`,
      'invalidateAll()',
      contract.tags === undefined ? 'tags that the loader adds' : 'its tags',
      schema.scope !== 'public' && 'its tenant',
      schema.scope === 'principal' && 'its principal',
      entries.authority.exists && 'a change of revisions',
    ],
    'on failure': [
      `a transient origin error ${staleIfError > 0 ? 'gets the stale value' : 'rejects'}`,
      '401, 403, 404 and 410 drop the entry',
      `a load times out after ${time(contract.loadTimeout)}`,
      entries.authority.exists && 'an authority that fails rejects',
      layout !== undefined && `without ${layout.follows} reads go to the origin, ${contract.maxLoads} at a time`,
      layout?.follows === 'PostgreSQL' && layout.sharesValues && 'without Redis each process loads for itself',
    ],
  };
  const lines = Object.entries(rows).map(
    ([label, facts]) => `  ${label.padEnd(16)}${facts.filter(Boolean).join('; ')}`,
  );
  return [`${schema.name} (version ${schema.version})`, ...lines].join('\n');
}
