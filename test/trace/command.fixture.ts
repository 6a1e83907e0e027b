import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';

/** Runs the built command, with `input` as its standard input. */
export function trace(args: readonly string[], input: string | Buffer = '') {
  return spawnSync(process.execPath, ['dist/esm/tools/cli/main.js', 'trace', ...args], { input, encoding: 'utf8' });
}

export function traceJson(args: readonly string[], input?: string | Buffer) {
  const { status, stdout, stderr } = trace([...args, '--json'], input);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** A file that goes when the test ends. */
export function scratchFile(name: string, content: string | Buffer): string {
  const folder = mkdtempSync(join(tmpdir(), 'safehit-trace-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}
