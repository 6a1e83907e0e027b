import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';

const FLAGS = ['--ignoreConfig', '--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', '--types', 'node'];

test('Frozen refuses each change, and leaves all else usable', () => {
  const run = spawnSync('npx', ['tsc', ...FLAGS, 'test/values/frozen.test-d.ts'], { encoding: 'utf8' });
  expect(run).toMatchObject({ stdout: '', status: 0 });
});
