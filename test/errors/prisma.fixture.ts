// The client that `prisma generate` makes for a few models. It is put together here because that command downloads a
// binary; the runtime, the query compiler and the adapter are the real ones.
import { PrismaPg } from '@prisma/adapter-pg';
import { getPrismaClient } from '@prisma/client/runtime/client';
import { using } from './verdict.fixture.js';

const COMPILER = '@prisma/client/runtime/query_compiler_fast_bg.postgresql';
const MODELS = ['items', 'secrets', 'slow', 'missing'];

const PrismaClient = getPrismaClient({
  previewFeatures: [],
  clientVersion: '7',
  engineVersion: '',
  activeProvider: 'postgresql',
  inlineSchema: `datasource db {\n provider = "postgresql"\n}\n${MODELS.map((name) => `model ${name} {\n id Int @id\n}\n`).join('')}`,
  runtimeDataModel: {
    models: Object.fromEntries(
      MODELS.map((name) => [name, { fields: [{ name: 'id', kind: 'scalar', type: 'Int' }], dbName: null }]),
    ),
    enums: {},
    types: {},
  },
  // An empty graph: no argument is turned into a parameter of a cached plan.
  parameterizationSchema: { strings: [], graph: 'AAAA' },
  compilerWasm: {
    importName: './query_compiler_fast_bg.js',
    getRuntime: () => import(`${COMPILER}.mjs`),
    getQueryCompilerWasmModule: async () =>
      new WebAssembly.Module(Buffer.from((await import(`${COMPILER}.wasm-base64.mjs`)).wasm, 'base64')),
  },
});

export function prismaOn(connectionString: string, options = {}) {
  return using(new PrismaClient({ adapter: new PrismaPg({ connectionString, ...options }) }), (it) => it.$disconnect());
}
