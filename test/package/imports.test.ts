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
    'index.ts': "/**\n * import('redis')\n */\nexport { record } from './tools/trace/recorder.js';",
    'core/load/flight.ts': "import { a } from '../model/guard.js';\nimport { b } from 'node:util';",
    'core/load/flight.test.ts': "import { test } from 'vitest';",
    'adapters/redis/index.ts':
      "import 'redis';\nimport '../../core/port.js';\nimport '../../index.js';\nimport './a.js';",
    'tools/trace/recorder.ts': "import { open } from 'node:fs';\nimport type { Row } from './csv.js';",
    'tools/trace/csv.ts': "import { parse } from 'csv-parse';",
  };
  expect(check(files)).toEqual({ status: 0, faults: [] });
});

test('each import that points outward is named', () => {
  const files = {
    'cache.ts': "import type {\n  A,\n  B,\n} from './adapters/redis/index.js';",
    'core/engine.ts': "import '../fleet/member.js';",
    'core/load/flight.ts': "import 'node:fs';",
    'core/model/guard.ts': "import '../clock.js';",
    'core/read.ts': "const zod = await import('zod');",
    'adapters/ai/rag.ts': "import type { Engine } from '../../core/engine.js';",
    'adapters/http/proxy.ts': "export * from '../ai/rag.js';",
    'tools/lab/run.ts': "import main from '../cli/main.js';",
    'tools/trace/recorder.ts': "import { read } from './csv.js';",
    'tools/trace/csv.ts': "import { parse } from 'csv-parse';",
  };
  expect(check(files)).toEqual({
    status: 1,
    faults: [
      'adapters/ai/rag.ts imports core/engine.ts, but an adapter imports only the public API and the port.',
      'adapters/http/proxy.ts imports adapters/ai/rag.ts, but an adapter imports only the public API and the port.',
      'cache.ts imports adapters/redis/index.ts, but the core imports no adapter or tool.',
      'core/engine.ts imports fleet/member.ts, but the core imports neither the facade nor the fleet.',
      'core/load/flight.ts imports node:fs, but the core imports no package and no module that does I/O.',
      'core/model/guard.ts imports core/clock.ts, but core/model imports nothing outside its folder.',
      'core/read.ts imports zod, but the core imports no package and no module that does I/O.',
      'tools/lab/run.ts imports tools/cli/main.ts, but nothing imports the command.',
      'tools/trace/csv.ts imports csv-parse, but the root loads no package and no adapter.',
    ],
  });
});

test('each circle is named once, with its files, even if only types close it', () => {
  const files = {
    'core/a.ts': "import './b.js';",
    'core/b.ts': "export * from './c.js';\nimport './d.js';",
    'core/c.ts': "import type { A } from './a.js';",
    'core/d.ts': "import { type B } from './b.js';",
    'core/outside.ts': "import './a.js';",
    'fleet/x.ts': "import './y.js';\nimport '../core/a.js';",
    'fleet/y.ts': "type X = import('./x.js').X;",
    'tools/self.ts': "import './self.js';",
  };
  expect(check(files)).toEqual({
    status: 1,
    faults: [
      'core/a.ts imports core/b.ts imports core/c.ts imports core/a.ts, which is a circle. Caught in it too: core/d.ts.',
      'fleet/x.ts imports fleet/y.ts imports fleet/x.ts, which is a circle.',
      'tools/self.ts imports tools/self.ts, which is a circle.',
    ],
  });
});

test('two ways to one file are no circle', () => {
  const files = {
    'core/a.ts': "import './b.js';\nimport './c.js';",
    'core/b.ts': "import './c.js';",
    'core/c.ts': '',
  };
  expect(check(files)).toEqual({ status: 0, faults: [] });
});
