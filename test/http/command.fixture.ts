// The built `safehit proxy`, as a process of its own.
import { spawn, spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { finish, open, until } from './ways.fixture.js';

const MAIN = 'dist/esm/tools/cli/main.js';

export const get = async (url: string, headers = {}) => finish(await open(url, headers));

export function safehit(...args: string[]) {
  return spawnSync(process.execPath, [MAIN, ...args], { encoding: 'utf8', timeout: 30_000 });
}

export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'safehit-proxy-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

export async function run(args: string[], env = {}) {
  const child = spawn(process.execPath, [MAIN, 'proxy', '--port', '0', ...args], { env: { ...process.env, ...env } });
  onTestFinished(() => void child.kill('SIGKILL'));
  let [output, stdout] = ['', ''];
  child.stdout.on('data', (chunk) => (stdout += chunk));
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (chunk) => (output += chunk));
  await until(() => output.includes('\n'));
  const [url, admin] = [...output.matchAll(/ at (\S+)/g)].map((match) => match[1]);
  if (url === undefined) throw new Error(output);

  /** Gives what the proxy said of it. */
  async function reload(): Promise<string> {
    const from = output.length;
    child.kill('SIGHUP');
    await until(() => /reloaded.*\n/i.test(output.slice(from)));
    return output.slice(from);
  }
  return { child, url, admin, reload, output: () => output, stdout: () => stdout };
}
