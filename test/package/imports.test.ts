import { spawnSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';

function check(files) {
  const root = mkdtempSync(join(tmpdir(), 'safehit-imports-'));
  onTestFinished(() => rmSync(root, { recursive: true }));
  for (const [file, source] of Object.entries(files)) {
    mkdirSync(dirname(join(root, file)), { recursive: true });
    writeFileSync(join(root, file), source);
  }
  const args = ['--import', 'tsx', 'scripts/check-imports.ts', root];
  const { status, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
  return { status, faults: stderr.replaceAll(`${root}/`, '').split('\n').filter(Boolean).sort() };
}

test('imports that point inward pass', () => {
  const files = {
    'index.ts': "/**\n * import('redis')\n */\nexport { record } from './trace/recorder.js';",
    'fill/fill.ts': "import { a } from '../guard/guard.js';\nimport { b } from 'node:util';",
    'fill/fill.test.ts': "import { test } from 'vitest';",
    'redis/index.ts': "import { createClient } from 'redis';\nimport { a } from '../engine.js';",
    'trace/recorder.ts': "import { open } from 'node:fs';\nimport type { Row } from './csv.js';",
    'trace/csv.ts': "import { parse } from 'csv-parse';",
  };
  expect(check(files)).toEqual({ status: 0, faults: [] });
});

test('each import that points outward is named', () => {
  const files = {
    'cache.ts': "import type {\n  A,\n  B,\n} from './redis/index.js';",
    'fill/fill.ts': "import 'node:fs';",
    'guard/guard.ts': "const zod = await import('zod');",
    'http/proxy.ts': "export * from '../lab/run.js';",
    'lab/run.ts': "import main from '../cli/main.js';",
    'policy/lru.ts': "import * as clock from '../clock.js';",
    'trace/recorder.ts': "import { read } from './csv.js';",
    'trace/csv.ts': "import { parse } from 'csv-parse';",
  };
  expect(check(files)).toEqual({
    status: 1,
    faults: [
      'cache.ts imports redis/index.ts, but the core imports no adapter or tool.',
      'fill/fill.ts imports node:fs, but the core imports no package and no module that does I/O.',
      'guard/guard.ts imports zod, but the core imports no package and no module that does I/O.',
      'http/proxy.ts imports lab/run.ts, but an adapter imports no tool.',
      'lab/run.ts imports cli/main.ts, but nothing imports the command.',
      'policy/lru.ts imports clock.ts, but a policy imports nothing outside its folder.',
      'trace/csv.ts imports csv-parse, but the root loads no package and no adapter.',
    ],
  });
});
