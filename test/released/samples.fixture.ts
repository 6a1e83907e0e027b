import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const here = dirname(fileURLToPath(import.meta.url));

export const RELEASES = readdirSync(here).filter((name) => /^\d+\.\d+\.\d+$/.test(name));
export const pathOf = (release: string, name: string) => join(here, release, name);
export const sample = (release: string, name: string) => readFileSync(pathOf(release, name), 'utf8');
