import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { build } from 'esbuild';
import type { redisStore } from '../../src/adapters/redis/index.js';
import type { createCache } from '../../src/index.js';

/** The commit of 0.1.0. */
const COMMIT = 'cab4ecc';

export interface Build {
  readonly createCache: typeof createCache;
  readonly redisStore: typeof redisStore;
}

/** Builds the last release from the repository's history, so a shallow clone needs `git fetch --unshallow`. */
export async function buildRelease(): Promise<Build & { remove(): void }> {
  const folder = mkdtempSync(join(tmpdir(), 'safehit-release-'));
  const archive = join(folder, 'source.tar');
  execFileSync('git', ['archive', '--output', archive, COMMIT, 'src', 'tsconfig.json']);
  execFileSync('tar', ['-xf', archive, '-C', folder]);
  symlinkSync(resolve('node_modules'), join(folder, 'node_modules'));
  const contents = ['index', 'redis/index', 'http/proxy/server']
    .map((file) => `export * from './src/${file}.js';`)
    .join('');
  const outfile = join(folder, 'release.cjs');
  await build({
    stdin: { contents, resolveDir: folder },
    outfile,
    bundle: true,
    platform: 'node',
    packages: 'external',
  });
  return { ...createRequire(import.meta.url)(outfile), remove: () => rmSync(folder, { recursive: true }) };
}
