// Times the whole `safehit lab` process, from reading the manifest to writing all three reports.
import { spawnSync } from 'node:child_process';
import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { VirtualClock } from '../../src/testing/index.js';
import { formatCount, textTable } from '../../src/tools/report/index.js';

interface Shape {
  readonly name: string;
  readonly requests: number;
  /** Requests in each event. */
  readonly count: number;
  readonly capacityBytes: number;
  readonly singleflight?: false;
}

const MILLION = 1_000_000;
const TARGET_SECONDS = 10;
const RESOURCES = 10_000;
const ROOMY = 8_000_000;
const SHAPES: readonly Shape[] = [
  { name: 'single requests, mostly hits', requests: MILLION / 4, count: 1, capacityBytes: ROOMY },
  { name: 'single requests, mostly hits', requests: MILLION, count: 1, capacityBytes: ROOMY },
  { name: 'single requests, mostly misses', requests: MILLION, count: 1, capacityBytes: 100_000 },
  { name: 'bursts of 100', requests: MILLION, count: 100, capacityBytes: ROOMY },
  { name: 'one burst, one load', requests: MILLION, count: MILLION, capacityBytes: ROOMY },
  { name: 'bursts of 100, a load each', requests: MILLION, count: 100, capacityBytes: 0, singleflight: false },
];
const REPORT_USAGE =
  'data:text/javascript,process.on("exit",()=>console.error("\\n"+JSON.stringify(process.resourceUsage())))';

function writeManifest(path: string, { requests, count, capacityBytes, singleflight }: Shape): void {
  const text = { modelRevision: '', tokenizerRevision: '', adapterRevision: '', multimodalHash: '', cacheSalt: '' };
  const resources = Array.from({ length: RESOURCES }, (_, index) => ({
    ...{ id: `r${index}`, answerId: `a${index}`, generation: 0, permissionRevision: 0, exists: true, ...text },
    ...{ bytes: 500 + (index % 1000), computeUnits: 5, originLatencyMs: 1 + (index % 20) },
  }));
  const config = {
    ...{ id: 'guarded', policy: 'default', capacityBytes, semanticMode: 'off', singleflight: singleflight ?? true },
    ...{ ttlMs: 300_000, staleWhileRevalidateMs: 10_000, staleIfErrorMs: 0 },
    ...{ completeIdentity: true, validateOnRead: true, validatePayload: true, leaseFencing: true },
  };
  const times = { lookupLatencyMs: 1, originFailureLatencyMs: 10, leaseMs: 50 };
  const head = JSON.stringify({ schemaVersion: 'cache-lab-manifest/v1', ...times, resources, configs: [config] });
  writeFileSync(path, `${head.slice(0, -1)},"events":[{"kind":"outage-end","at":0}`);
  const dice = new VirtualClock();
  const popular = (): string => `r${Math.floor(RESOURCES ** dice.random()) - 1}`;
  let lines = '';
  for (let at = 0; at < requests / count; at++) {
    const asker = { tenantId: 'north', principalScope: 'staff' };
    const request = { kind: 'request', at, id: `q${at}`, cohortId: `q${at}`, resourceId: popular(), count, ...asker };
    lines += `,\n${JSON.stringify(request)}`;
    if (at % 1000 === 999) {
      const patch = { generation: at, answerId: `g${at}` };
      appendFileSync(path, `${lines},\n${JSON.stringify({ kind: 'mutate', at, resourceId: popular(), patch })}`);
      lines = '';
    }
  }
  appendFileSync(path, `${lines}]}`);
}

function measure(shape: Shape, folder: string): string[] {
  const at = (name: string): string => join(folder, name);
  writeManifest(at('manifest.json'), shape);
  const reports = ['--out', at('r.json'), '--markdown', at('r.md'), '--html', at('r.html')];
  const args = [
    '--import',
    REPORT_USAGE,
    'dist/esm/tools/cli/main.js',
    'lab',
    '--manifest',
    at('manifest.json'),
    ...reports,
  ];
  const start = performance.now();
  const { status, stdout, stderr } = spawnSync(process.execPath, [...args, '--self-test'], { encoding: 'utf8' });
  const seconds = (performance.now() - start) / 1000;
  if (status !== 0) throw new Error(stdout + stderr);
  const usage: NodeJS.ResourceUsage = JSON.parse(stderr.trim().split('\n').at(-1) as string);
  const perMillion = (seconds * MILLION) / shape.requests;
  return [
    shape.name,
    formatCount(shape.requests),
    /\d[\d.]*%/.exec(stdout)?.[0] ?? '',
    seconds.toFixed(1),
    ((usage.userCPUTime + usage.systemCPUTime) / MILLION).toFixed(1),
    formatCount(usage.maxRSS / 1024),
    `${perMillion.toFixed(1)} s, target under ${TARGET_SECONDS}: ${perMillion < TARGET_SECONDS ? 'met' : 'MISSED'}`,
  ];
}

const folder = mkdtempSync(join(tmpdir(), 'safehit-bench-'));
try {
  const chosen = SHAPES.filter(({ name }) => name.includes(process.argv[2] ?? ''));
  const columns = ['Manifest', 'Requests', 'Hits', 'Seconds', 'CPU seconds', 'Peak MB', 'For a million'];
  console.log(textTable({ columns, rows: chosen.map((shape) => measure(shape, folder)) }));
} finally {
  rmSync(folder, { recursive: true });
}
