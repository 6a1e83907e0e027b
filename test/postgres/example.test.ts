import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

test('the example service runs from one command', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ['--import', 'tsx', 'examples/postgres/main.ts']);
  expect(stdout).toContain('A answers {"outcome":"confirmed"}');
  expect(stdout).toContain('B reads "Withdrawn"');
}, 120_000);
