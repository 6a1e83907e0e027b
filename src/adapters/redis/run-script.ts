import { createHash } from 'node:crypto';
import type { Client } from './driver.js';

export interface Script {
  readonly source: string;
  readonly sha: string;
}

export function script(source: string): Script {
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}

/** Runs a script by its hash, and sends its source only to a server that lacks it. */
export function runScript(client: Client, script: Script, keys: string[], args: string[]): Promise<unknown> {
  const rest = [`${keys.length}`, ...keys, ...args];
  return client.send(keys[0], ['EVALSHA', script.sha].concat(rest)).catch((error: unknown) => {
    if (!(error instanceof Error && error.message.startsWith('NOSCRIPT'))) throw error;
    return client.send(keys[0], ['EVAL', script.source].concat(rest));
  });
}
