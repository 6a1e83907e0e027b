// Compiles src/ twice: dist/esm for `import` and the command, dist/cjs for `require`.
import { execSync } from 'node:child_process';
import { chmodSync, rmSync, writeFileSync } from 'node:fs';

const tsc = (flags) => execSync(`npx --no -- tsc --noEmit false ${flags}`, { stdio: 'inherit' });

rmSync('dist', { recursive: true, force: true });
tsc('-p tsconfig.json --outDir dist/esm');
tsc('-p tsconfig.cjs.json --outDir dist/cjs');
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
chmodSync('dist/esm/tools/cli/main.js', 0o755);
