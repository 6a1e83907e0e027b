// The engine in one process, beside its peers. Times are CPU time per operation.
import { type Measure, runBenchmark } from '../harness/index.js';
import { datedRows, largeValues, rowsWithBytes, twoTags } from './data.js';
import type { Args, Library } from './library.js';
import { asyncCacheDedupe, bentoCache, cacheable, cacheManager, lruCache, noCache } from './peers.js';
import { safehit } from './subject.js';
import {
  heapPerEntry,
  hits,
  hitsAmidInvalidations,
  hitsWithNewStrings,
  manyHits,
  misses,
  type Scenario,
  synchronousHits,
  type Workload,
} from './workloads.js';

const PEERS = {
  'lru-cache': lruCache,
  'async-cache-dedupe': asyncCacheDedupe,
  cacheable,
  'cache-manager': cacheManager,
  BentoCache: bentoCache,
} satisfies Record<string, Library>;

type Peer = keyof typeof PEERS;

const ALL = Object.keys(PEERS) as Peer[];

function against(workload: Workload, peers: readonly Peer[]): Measure['contenders'] {
  return { safehit: workload(safehit), ...Object.fromEntries(peers.map((peer) => [peer, workload(PEERS[peer])])) };
}

/** Beside lru-cache as it is, where callers share a mutable value, and with the clone that would prevent that. */
function againstCloning(workload: (scenario: Scenario) => Workload, scenario: Scenario): Measure['contenders'] {
  return {
    ...against(workload(scenario), ['lru-cache']),
    'lru-cache, structuredClone': workload({ ...scenario, isolated: true })(lruCache),
  };
}

const revisions = ({ id }: Args) => ({ document: Number(id) % 7 });
const authorize = ({ tenant }: Args) => tenant !== 'suspended';
const HEAP = { unit: 'bytes', rounds: 1, warmUps: 0 };

await runBenchmark([
  {
    name: 'get hit',
    contenders: { ...against(hits(), ALL), '(the loop alone)': hits()(noCache) },
    targets: { 'lru-cache': 2, cacheable: 5, 'cache-manager': 5, BentoCache: 15 },
  },
  {
    name: 'hit with new UUID strings',
    contenders: against(hitsWithNewStrings(), ['lru-cache', 'async-cache-dedupe']),
    targets: { 'lru-cache': 1.4 },
  },
  {
    name: 'hit with two tags, amid invalidations',
    contenders: against(hitsAmidInvalidations({ tags: twoTags }), ['async-cache-dedupe', 'cacheable', 'BentoCache']),
    targets: { 'async-cache-dedupe': 4 },
  },
  { name: 'getIfFresh', contenders: against(synchronousHits(), ['lru-cache']), targets: { 'lru-cache': 2 } },
  { name: 'miss, fill and evict', contenders: against(misses(), ALL), targets: { 'async-cache-dedupe': 1.5 } },
  {
    name: 'heap per entry, untagged',
    contenders: against(heapPerEntry(), ['lru-cache', 'async-cache-dedupe']),
    limit: 220,
    ...HEAP,
  },
  {
    name: 'heap per entry, two tags',
    contenders: against(heapPerEntry({ tags: twoTags }), ['async-cache-dedupe']),
    limit: 400,
    ...HEAP,
  },
  // structuredClone cannot copy a decimal.
  { name: 'two dates and a decimal: hit', contenders: against(hits({ rows: datedRows }), ['lru-cache']) },
  {
    name: 'two dates and a decimal: fill',
    contenders: against(misses({ rows: datedRows }), ['lru-cache', 'async-cache-dedupe']),
  },
  { name: 'row with a Buffer: hit', contenders: againstCloning(hits, { rows: rowsWithBytes, batch: 1000 }) },
  { name: '100 KB value: hit', contenders: againstCloning(hits, { rows: largeValues, keys: 200, batch: 200 }) },
  { name: '100 KB value: fill', contenders: againstCloning(misses, { rows: largeValues, keys: 200, batch: 20 }) },
  { name: 'a million keys: hit', contenders: against(hits({ keys: 1_000_000 }), ['lru-cache']) },
  { name: 'principal and two fields: hit', contenders: against(hits({ wideKey: true }), ['lru-cache']) },
  { name: 'principal and two fields: fill', contenders: against(misses({ wideKey: true }), ['async-cache-dedupe']) },
  { name: 'getMany of 50 hits', contenders: against(manyHits(50), ['lru-cache']) },
  { name: 'hit with revisions', contenders: against(hits({ revisions }), ['lru-cache']) },
  { name: 'hit with authorize', contenders: against(hits({ authorize }), ['lru-cache']) },
]);
