// Makes a fresh clone runnable: installs the locked dependencies, and builds when the source is newer than dist/.
import { execSync } from 'node:child_process';
import { existsSync, readdirSync, statSync } from 'node:fs';

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
const builtAt = changedAt('dist/cjs/package.json');

if (!existsSync('node_modules/.package-lock.json')) {
  execSync('npm ci --include=dev --loglevel=error', { stdio: 'inherit' }); // Its `prepare` step builds.
} else if (readdirSync('src', { recursive: true }).some((file) => changedAt(`src/${file}`) > builtAt)) {
  await import('./build.mjs');
}
