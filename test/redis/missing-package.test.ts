import { spawnSync } from 'node:child_process';
import { cpSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';

test.for(['mjs', 'cjs'])('url without the package redis ends a .%s process, naming the fix', (format, context) => {
  const project = mkdtempSync(join(tmpdir(), 'safehit-no-redis-'));
  context.onTestFinished(() => rmSync(project, { recursive: true }));
  const install = (from: string, to: string) =>
    cpSync(realpathSync(from), join(project, 'node_modules', to), { recursive: true });
  install('dist', 'safehit/dist');
  install('package.json', 'safehit/package.json');
  install('node_modules/cluster-key-slot', 'cluster-key-slot');
  const load = format === 'mjs' ? "await import('safehit/redis')" : "require('safehit/redis')";
  writeFileSync(join(project, `main.${format}`), `(${load}).redisStore({ url: 'redis://127.0.0.1:1' });`);

  const env = { ...process.env, NODE_PATH: '' };
  const { status, stderr } = spawnSync(process.execPath, [`main.${format}`], { cwd: project, env, encoding: 'utf8' });
  expect([status, stderr]).toEqual([
    1,
    expect.stringContaining('SafehitError: redisStore: url needs the package redis'),
  ]);
});
