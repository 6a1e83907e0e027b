// The built `safehit proxy`, as a process of its own.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import { finished } from 'node:stream/promises';

export async function startProxy(originPort: number, flags: readonly string[]) {
  const ports = ['--origin', `http://127.0.0.1:${originPort}`, '--port', '0', '--admin-port', '0'];
  const child = spawn(process.execPath, ['dist/esm/tools/cli/main.js', 'proxy', ...ports, ...flags], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const stop = (): void => void child.kill('SIGKILL');
  process.once('exit', stop);
  const [said] = await once(child.stdout, 'data');
  const [url, admin] = [...String(said).matchAll(/ at (\S+)/g)].map((match) => new URL(match[1]));

  async function metric(name: string): Promise<number> {
    const [response] = await once(get(new URL('/metrics', admin)), 'response');
    const found = new RegExp(`^${name} (.+)$`, 'm').exec(await text(response));
    if (found === null) throw new Error(`There is no metric ${name}.`);
    return Number(found[1]);
  }
  return { url, metric, stop };
}

export async function readWhole(url: URL): Promise<void> {
  const [response] = await once(get(url), 'response');
  await finished(response.resume());
}
