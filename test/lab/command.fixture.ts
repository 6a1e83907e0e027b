import { spawnSync } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { onTestFinished } from 'vitest';
import { ask, config, manifest, mutate, resource } from '../../src/tools/lab/lab.fixture.js';

export const REPORTS = ['--out', 'r.json', '--markdown', 'r.md', '--html', 'r.html'];

/** Runs the built command in a folder that goes when the test ends. `content` is its manifest. */
export function lab(args: readonly string[], content?: string | Buffer | object) {
  const cwd = mkdtempSync(join(tmpdir(), 'safehit-lab-'));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  if (content !== undefined) {
    const bytes = typeof content === 'string' || Buffer.isBuffer(content) ? content : JSON.stringify(content);
    writeFileSync(join(cwd, 'm.json'), bytes);
  }
  const all = [
    resolve('dist/esm/tools/cli/main.js'),
    'lab',
    ...(content === undefined || args.includes('--manifest') ? [] : ['--manifest', 'm.json']),
    ...args,
  ];
  const { status, stdout, stderr } = spawnSync(process.execPath, all, { cwd, encoding: 'utf8' });
  const read = (name: string): string => readFileSync(join(cwd, name), 'utf8');
  return { status, stdout, stderr, cwd, files: readdirSync(cwd), read };
}

export const MARKUP = '"><img src=x><script>1</script>|[a](b)\n# h\x1b[2J';

/** `MARKUP` wherever a manifest may hold text. */
export const MARKED_UP = manifest({
  description: MARKUP,
  resources: [resource(MARKUP)],
  configs: [config({ id: MARKUP, description: MARKUP })],
  events: [
    ask(0, 'first', { resourceId: MARKUP }),
    mutate(20, { answerId: MARKUP }, MARKUP),
    ask(30, MARKUP, { resourceId: MARKUP }),
  ],
  assertions: [{ id: MARKUP, topic: MARKUP, description: MARKUP, configId: MARKUP, field: 'errors', equals: MARKUP }],
});
