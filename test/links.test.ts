import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';

test.each(['README.md', ...readdirSync('docs').map((name) => `docs/${name}`)])(
  'the files that %s names exist',
  (page) => {
    const text = readFileSync(page, 'utf8');
    const links = [...text.matchAll(/\]\(([\w./-]+\.md)[#)]/g)].map(([, link]) => join(dirname(page), link));
    const sources = [...text.matchAll(/`((?:src|test)\/[\w./-]+\.ts)`/g)].map(([, path]) => path);
    expect([...links, ...sources].filter((path) => !existsSync(path))).toEqual([]);
  },
);
