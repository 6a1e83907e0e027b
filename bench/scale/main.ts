// Each axis at its usual size and at ten times that. Time and memory per unit should stay level.
import { equal, rejects } from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { type CacheOptions, createCache } from 'safehit';
import { liveBytes } from '../harness/index.js';

type Args = { tenant: string; id: unknown };

function open(load: (args: Args) => unknown, options: CacheOptions = {}, tags?: (args: Args) => string[]) {
  const cache = createCache({ maxBytes: '8GB', ...options });
  return { cache, docs: cache.define({ name: 'doc', scope: 'tenant', key: ['id'], ttl: '1h', load, tags }) };
}

/** The longest single operation, which includes any collection or growth of a table that fell within it. */
let longestMs = 0;

async function repeat(count: number, operation: (index: number) => unknown): Promise<void> {
  for (let index = 0, before = performance.now(); index < count; index++) {
    await operation(index);
    const now = performance.now();
    longestMs = Math.max(longestMs, now - before);
    before = now;
  }
}

/** Each does its work and returns what must stay alive while the heap is measured. */
const AXES: Record<string, { usual: number; run(size: number): Promise<unknown> }> = {
  'entries: fill, hit, invalidate all': {
    usual: 500_000,
    async run(size) {
      const { cache, docs } = open(({ id }) => id);
      await repeat(2 * size, (index) => docs.get({ tenant: 'acme', id: index % size }));
      await repeat(1, () => docs.invalidateAll());
      equal(cache.stats().hits, size);
      return cache;
    },
  },
  'tags: fill, invalidate as many others, hit': {
    usual: 100_000,
    async run(size) {
      const { cache, docs } = open(
        ({ id }) => id,
        {},
        ({ id }) => [`tag:${id}`],
      );
      await repeat(size, (id) => docs.get({ tenant: 'acme', id }));
      await repeat(size, (id) => cache.invalidate({ tags: [`other:${id}`] }));
      await repeat(size, (id) => docs.get({ tenant: 'acme', id }));
      equal(cache.stats().hits, size);
      return cache;
    },
  },
  'tenants, with quotas: five entries each': {
    usual: 10_000,
    async run(size) {
      const { cache, docs } = open(({ id }) => id, { tenantQuota: { maxEntries: 4 } });
      await repeat(5 * size, (index) => docs.get({ tenant: `tenant-${index % size}`, id: index }));
      equal(cache.stats().entries, 4 * size);
      return cache;
    },
  },
  'waiters on one load, with a signal and a deadline': {
    usual: 10_000,
    run: (size) => waitTogether(size, () => 1),
  },
  'waiters on a load each': { usual: 10_000, run: (size) => waitTogether(size, (index) => index) },
  'bytes of one value of rows: fill, hit': {
    usual: 1_000_000,
    async run(size) {
      const rows = (): unknown => Array.from({ length: size / 100 }, (_, id) => ({ id, text: `${id}`.padEnd(80) }));
      const { cache, docs } = open(rows);
      await repeat(2, () => docs.get({ tenant: 'acme', id: 1 }));
      equal(cache.stats().hits, 1);
      return cache;
    },
  },
};

async function waitTogether(size: number, idOf: (index: number) => number): Promise<unknown> {
  const { cache, docs } = open(() => new Promise((resolve) => setImmediate(resolve, 'value')));
  const options = { signal: new AbortController().signal, timeout: 60_000 };
  await Promise.all(Array.from({ length: size }, (_, index) => docs.get({ tenant: 'acme', id: idOf(index) }, options)));
  return cache;
}

async function measure(axis: string, size: number): Promise<void> {
  const before = liveBytes();
  const startedAt = performance.now();
  const alive = await AXES[axis].run(size);
  const ns = ((performance.now() - startedAt) * 1e6) / size;
  const bytes = (liveBytes() - before) / size;
  const longest = alive && longestMs > 0 ? `; longest call ${longestMs.toFixed(0)} ms` : '';
  console.log(
    `  ${size.toLocaleString('en-US').padStart(10)}: ${ns.toFixed(0)} ns and ${bytes.toFixed(1)} bytes each${longest}`,
  );
}

async function timeRefusals(): Promise<void> {
  const { cache, docs } = open(() => 1);
  const deep = JSON.parse('['.repeat(1000) + ']'.repeat(1000));
  const [text, list] = ['x'.repeat(1e8), new Array<string>(1e7).fill('tag')];
  const refusals = {
    'a key of 100 MB': () => docs.get({ tenant: 'acme', id: text }),
    'a key of ten million items': () => docs.get({ tenant: 'acme', id: list }),
    'a key 1,000 deep': () => docs.get({ tenant: 'acme', id: deep }),
    'a tag of 100 MB': () => cache.invalidate({ tags: [text] }),
    'ten million tags': () => cache.invalidate({ tags: list }),
  };
  Buffer.byteLength(text); // Flattens it, as a string from a request would be.
  console.log('refusals');
  for (const [input, call] of Object.entries(refusals)) {
    const startedAt = performance.now();
    await rejects(call, { code: /^SAFEHIT_INVALID/ });
    console.log(`  ${input}: ${(performance.now() - startedAt).toFixed(1)} ms`);
  }
}

const [axis, size] = process.argv.slice(2);
if (axis !== undefined) await measure(axis, Number(size));
else {
  for (const [name, { usual }] of Object.entries(AXES)) {
    console.log(name);
    for (const factor of [1, 10]) {
      const args = [...process.execArgv, '--expose-gc', process.argv[1], name, String(usual * factor)];
      execFileSync(process.execPath, args, { stdio: 'inherit' });
    }
  }
  await timeRefusals();
}
