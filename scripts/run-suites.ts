// Runs FOLDER/*/main.ts, one process each: all of them, or the one named, which gets the remaining arguments.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';

const [folder, only, ...rest] = process.argv.slice(2);
const suites = readdirSync(folder).filter((name) => existsSync(`${folder}/${name}/main.ts`));
if (only !== undefined && !suites.includes(only)) {
  console.error(`There is no suite "${only}" in ${folder}/. Choose from: ${suites.join(', ')}.`);
  process.exit(2);
}

const failed = (only === undefined ? suites : [only]).filter((suite) => {
  console.log(`\n== ${folder}: ${suite} ==`);
  const args = ['--import', 'tsx', `${folder}/${suite}/main.ts`, ...rest];
  return spawnSync(process.execPath, args, { stdio: 'inherit' }).status !== 0;
});
if (failed.length > 0) {
  console.error(`\nFailed: ${failed.join(', ')}`);
  process.exit(1);
}
