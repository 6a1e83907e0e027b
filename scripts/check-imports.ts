// Fails unless imports under src/ (or the folder given) point inward and form no circle. Tests and their fixtures are exempt.
import { readdirSync, readFileSync } from 'node:fs';
import { join, posix, sep } from 'node:path';

/** Modules of Node that do no I/O. */
const CORE_BUILTINS = ['async_hooks', 'crypto', 'diagnostics_channel', 'events', 'timers', 'util', 'zlib'];
/** The parts of tools that the package's root exports. They may do I/O, but load no package and no adapter. */
const EXPORTED_TOOLS = ['tools/trace/break-even.ts', 'tools/trace/recorder.ts'];

const STATIC_IMPORT = /^(?:import|export)\s+(type\s)?(?:[\w\s,*$]*(?:\{[^}]*\})?\s*from\s*)?['"]([^'"]+)['"]/gm;
const DYNAMIC_IMPORT = /\b(?:import|require)\(\s*['"]([^'"]+)['"]/g;
const COMMENT = /^\s*(?:\/\*[\s\S]*?\*\/|\/\/.*)/gm;

interface Import {
  readonly file: string;
  /** A file, relative to the root, if `isLocal`; else a package or a module of Node. */
  readonly target: string;
  readonly isLocal: boolean;
  readonly typesOnly: boolean;
}

function importsOf(root: string, file: string): Import[] {
  const source = readFileSync(join(root, file), 'utf8').replace(COMMENT, '');
  const describe = (specifier: string, typesOnly: boolean): Import => {
    const isLocal = specifier.startsWith('.');
    const target = isLocal ? posix.join(posix.dirname(file), specifier).replace(/\.js$/, '.ts') : specifier;
    return { file, target, isLocal, typesOnly };
  };
  return [
    ...[...source.matchAll(STATIC_IMPORT)].map(([, type, specifier]) => describe(specifier, type !== undefined)),
    ...[...source.matchAll(DYNAMIC_IMPORT)].map(([, specifier]) => describe(specifier, false)),
  ];
}

const isIn = (file: string, ...folders: string[]): boolean => folders.some((folder) => file.startsWith(`${folder}/`));
const isFacade = (file: string): boolean => !file.includes('/');

function brokenRule({ file, target, isLocal }: Import): string | undefined {
  if (isIn(file, 'adapters')) {
    const isAllowed = isIn(target, file.split('/', 2).join('/')) || ['index.ts', 'core/port.ts'].includes(target);
    return !isLocal || isAllowed ? undefined : 'an adapter imports only the public API and the port';
  }
  if (isIn(target, 'tools/cli') && !isIn(file, 'tools/cli')) return 'nothing imports the command';
  for (const folder of ['core/model', 'core/policy']) {
    if (isIn(file, folder) && !isIn(target, folder)) return `${folder} imports nothing outside its folder`;
  }
  if (isIn(file, 'tools') || (file === 'index.ts' && EXPORTED_TOOLS.includes(target))) return undefined;
  if (!isLocal) {
    const isHarmless = CORE_BUILTINS.some((name) => target === `node:${name}`);
    return isHarmless ? undefined : 'the core imports no package and no module that does I/O';
  }
  if (isIn(target, 'adapters', 'tools')) return 'the core imports no adapter or tool';
  const isOutward = isIn(file, 'core') && file !== 'core/port.ts' && !isIn(target, 'core');
  return isOutward ? 'the core imports neither the facade nor the fleet' : undefined;
}

/** What the exported tools load, directly or not, that `import 'safehit'` must not. */
function loadedThroughTools(imports: readonly Import[]): Import[] {
  const loaded = new Set(EXPORTED_TOOLS);
  const faults: Import[] = [];
  for (const file of loaded) {
    for (const edge of imports.filter((candidate) => candidate.file === file && !candidate.typesOnly)) {
      const { target, isLocal } = edge;
      if (isIn(target, 'tools')) loaded.add(target);
      else if (!(isLocal ? isFacade(target) || isIn(target, 'core') : target.startsWith('node:'))) faults.push(edge);
    }
  }
  return faults;
}

/** One shortest circle, as the files on its way, for each group of files that all reach one another. Types count. */
function circlesIn(imports: readonly Import[]): { way: string[]; group: string[] }[] {
  const targets = new Map<string, string[]>();
  for (const { file, target, isLocal } of imports) {
    if (isLocal) targets.set(file, [...(targets.get(file) ?? []), target]);
  }
  const ways = new Map([...targets.keys()].sort().map((file) => [file, waysFrom(file, targets)]));
  const named = new Set<string>();
  const circles = [];
  for (const [file, reached] of ways) {
    const way = reached.get(file);
    if (way === undefined || named.has(file)) continue;
    const group = [...reached.keys()].filter((other) => ways.get(other)?.has(file)).sort();
    for (const member of group) named.add(member);
    circles.push({ way, group });
  }
  return circles;
}

/** The shortest way from `start` to each file that it imports, directly or not. */
function waysFrom(start: string, targets: ReadonlyMap<string, readonly string[]>): Map<string, string[]> {
  const ways = new Map(targets.get(start)?.map((target) => [target, [start, target]]));
  for (const [file, way] of ways) {
    for (const target of targets.get(file) ?? []) {
      if (!ways.has(target)) ways.set(target, [...way, target]);
    }
  }
  return ways;
}

const root = process.argv[2] ?? 'src';
const files = readdirSync(root, { recursive: true, encoding: 'utf8' })
  .map((file) => file.replaceAll(sep, '/'))
  .filter((file) => file.endsWith('.ts') && !/\.(test|test-d|fixture)\.ts$/.test(file));
const imports = files.flatMap((file) => importsOf(root, file));
const faults = [
  ...imports.map((edge) => ({ edge, rule: brokenRule(edge) })).filter(({ rule }) => rule !== undefined),
  ...loadedThroughTools(imports).map((edge) => ({ edge, rule: 'the root loads no package and no adapter' })),
];
const circles = circlesIn(imports);

for (const { edge, rule } of faults) console.error(`${root}/${edge.file} imports ${edge.target}, but ${rule}.`);
for (const { way, group } of circles) {
  const others = group.filter((file) => !way.includes(file));
  const rest = others.length === 0 ? '' : ` Caught in it too: ${others.join(', ')}.`;
  console.error(`${root}/${way.join(' imports ')}, which is a circle.${rest}`);
}
const counts = `${faults.length} point outward, ${circles.length} circles`;
console.log(`Checked ${imports.length} imports in ${files.length} files: ${counts}.`);
process.exitCode = faults.length + circles.length === 0 ? 0 : 1;
