import { execFileSync } from 'node:child_process';
import { delimiter } from 'node:path';
import which from 'which';

/**
 * The path of a program that tests need. A missing one is installed from Debian's packages when we are root;
 * otherwise the error says how to install it. `folders` are searched after PATH.
 */
export function program(name: string, debianPackage: string, folders: () => string[] = () => []): string {
  const find = () => which.sync(name, { nothrow: true, path: [process.env.PATH, ...folders()].join(delimiter) });
  if (find() === null && process.getuid?.() === 0 && which.sync('apt-get', { nothrow: true })) {
    // Test files run in parallel, and apt takes one caller at a time.
    const install = `apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq ${debianPackage}`;
    execFileSync('flock', ['/run/lock/safehit-apt', 'sh', '-c', install], { stdio: ['ignore', 'ignore', 'inherit'] });
  }
  const path = find();
  if (path === null) {
    throw new Error(`${name} is not on PATH. Install it, for example with: sudo apt-get install ${debianPackage}`);
  }
  return path;
}
