import { execFile } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

export const checkout = fileURLToPath(new URL('../..', import.meta.url));

/** Resolves to the program's output. If it fails, the error holds all that it printed. */
export async function run(cwd: string, program: string, args: string[], options = {}): Promise<string> {
  // The test runner's own search paths would let a program find packages that its user lacks.
  const { NODE_PATH: _path, NODE_OPTIONS: _options, ...env } = process.env;
  try {
    return (await promisify(execFile)(program, args, { cwd, env, maxBuffer: 2 ** 26, ...options })).stdout;
  } catch (error) {
    throw new Error(`${error.message}\n${error.stdout}${error.killed ? '\nIt did not end in time.' : ''}`);
  }
}

/** What a commit of the working tree would hold. Building there leaves the checkout's dist/ to the other tests. */
export async function copySources(folder: string): Promise<void> {
  const listing = await run(checkout, 'git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard']);
  for (const file of listing.split('\0')) {
    if (file !== '' && existsSync(join(checkout, file))) cpSync(join(checkout, file), join(folder, file));
  }
}

/** Makes `folder` a user's project, if it is not one yet, and installs into it. */
export async function install(folder: string, packages: string[]): Promise<void> {
  if (!existsSync(folder)) {
    mkdirSync(folder);
    writeFileSync(join(folder, 'package.json'), '{ "private": true }');
  }
  await run(folder, 'npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', ...packages]);
}

/** Runs a script in a project, where `load(name)` is `import` or `require`, and returns what the script returns. */
export async function evaluate(project: string, loader: 'import' | 'require', script: string) {
  const program = `const load = (name) => ${loader}(name);
    (async () => { ${script} })().then((result) => console.log(JSON.stringify(result)));`;
  // Early releases of Node 20 cannot `require` an ES module, so the CommonJS build must not need to.
  const flags = process.features.require_module ? ['--no-experimental-require-module'] : [];
  const type = `--input-type=${loader === 'import' ? 'module' : 'commonjs'}`;
  return JSON.parse(await run(project, process.execPath, [...flags, type, '--eval', program]));
}

/** Returns `[1, 1, 2]` if a value is loaded, hit, invalidated and loaded again. It never closes its cache. */
export const USE_A_CACHE = `
  const { createCache } = await load('safehit');
  let loads = 0;
  const counts = createCache().define({ name: 'n', scope: 'tenant', key: ['id'], ttl: '1h', load: () => ++loads });
  const args = { tenant: 'acme', id: 7 };
  const before = [await counts.get(args), await counts.get(args)];
  await counts.invalidate(args);
  return [...before, await counts.get(args)];`;
