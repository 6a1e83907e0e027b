import { randomUUID } from 'node:crypto';
import { mkdir, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { SafehitError } from '../../core/model/errors.js';

export interface ReportFile {
  readonly path: string;
  /** An iterable suits a report too long for one string. */
  readonly content: string | Uint8Array | Iterable<string>;
}

function cannotWrite(path: string, why: string, cause?: unknown): SafehitError<'SAFEHIT_REPORT_UNWRITABLE'> {
  return new SafehitError('SAFEHIT_REPORT_UNWRITABLE', `Cannot write ${path}: ${why}. Choose another path.`, { cause });
}

const follow = (path: string): Promise<string> => realpath(path).catch(() => resolve(path));

/**
 * Writes every file beside its place and then renames them all, so a failure leaves no partial report and spoils no
 * earlier one. Makes missing folders. Refuses to overwrite one of `inputs`.
 */
export async function writeReports(files: readonly ReportFile[], inputs: readonly string[] = []): Promise<void> {
  const sources = await Promise.all(inputs.map(follow));
  const drafts = new Map<string, string>();
  const devices: ReportFile[] = [];
  try {
    for (const { path, content } of files) {
      const target = await follow(path);
      const existing = await stat(path).catch(() => undefined);
      if (existing?.isDirectory()) throw cannotWrite(path, 'it is a folder');
      // Renaming over /dev/stdout or a pipe would replace it rather than write to it.
      if (existing !== undefined && !existing.isFile()) {
        devices.push({ path, content });
        continue;
      }
      if (sources.includes(target)) throw cannotWrite(path, 'it is also an input');
      if (drafts.has(target)) throw cannotWrite(path, 'two reports would go there');
      const draft = join(dirname(target), `.${randomUUID()}.tmp`);
      drafts.set(target, draft);
      await mkdir(dirname(target), { recursive: true })
        .then(() => writeFile(draft, content, { mode: existing?.mode }))
        .catch((error: NodeJS.ErrnoException) => {
          throw cannotWrite(path, `the system refused with ${error.code}`, error);
        });
    }
    for (const [target, draft] of drafts) await rename(draft, target);
    for (const { path, content } of devices) await writeFile(path, content);
  } finally {
    await Promise.allSettled([...drafts.values()].map((draft) => rm(draft, { force: true })));
  }
}
