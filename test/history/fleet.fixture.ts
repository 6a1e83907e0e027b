import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { until } from '../servers/redis.js';

/** Far beyond any deadline of the cache's, and any freeze that a test imposes. */
const HUNG_MS = 25_000;

/** Reads that returned another row or version, or a value whose load began before an invalidation that had resolved. */
export function unsafeReads(events) {
  const invalidations = events.filter(({ kind }) => kind === 'invalidation');
  const isUnsafe = ({ id, version, began, value }) =>
    value.id !== id ||
    value.version !== version ||
    invalidations.some((gone) => gone.id === id && gone.ended < began && value.loadBegan < gone.began);
  return events.filter((event) => event.kind === 'read' && isUnsafe(event));
}

/** Worker processes that share one history file. */
export class Fleet {
  readonly workers = new Set();
  private readonly folder = mkdtempSync(join(tmpdir(), 'safehit-history-'));
  private readonly historyPath = join(this.folder, 'history.jsonl');

  constructor({ onTestFinished }) {
    onTestFinished(() => {
      for (const worker of this.workers) worker.kill('SIGKILL');
      rmSync(this.folder, { recursive: true });
    });
  }

  async start(settings) {
    const argument = JSON.stringify({ version: 1, historyPath: this.historyPath, ...settings });
    const worker = fork('test/history/worker.mjs', [argument], { execArgv: [] });
    this.workers.add(worker);
    await once(worker, 'message');
    return worker;
  }

  /** Waits until each of `workers` has had new hits and new confirmed invalidations, so that no phase is vacuous. */
  async progress(workers = this.workers, { hits = 30, confirmed = 4 } = {}) {
    const ask = async (worker) => (await Promise.all([once(worker, 'message'), worker.send('progress')]))[0][0];
    const advance = async (worker) => {
      const before = await ask(worker);
      await until('a worker to make progress', async () => {
        const after = await ask(worker);
        return after.hits >= before.hits + hits && after.confirmed >= before.confirmed + confirmed;
      });
    };
    await Promise.all([...workers].map(advance));
  }

  /** Does `fault` to one worker, lets the others get well ahead of it, and does `cure`. */
  async without(worker, fault, cure) {
    fault();
    await this.progress(
      [...this.workers].filter((other) => other !== worker),
      { hits: 30, confirmed: 10 },
    );
    cure();
    await this.progress();
  }

  /** A worker ends by itself only once all its reads have. */
  async stop(worker) {
    worker.send('stop');
    const [code] = await once(worker, 'exit', { signal: AbortSignal.timeout(HUNG_MS) });
    if (code !== 0) throw new Error(`A worker ended with ${code}.`);
    this.workers.delete(worker);
  }

  events() {
    const lines = readFileSync(this.historyPath, 'utf8').split('\n');
    return lines.slice(0, -1).map((line) => JSON.parse(line));
  }

  async verdict() {
    await Promise.all([...this.workers].map((worker) => this.stop(worker)));
    const events = this.events();
    return { unsafe: unsafeReads(events), hung: events.filter(({ began, ended }) => ended - began > HUNG_MS) };
  }
}
