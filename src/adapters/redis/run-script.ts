import type { Client } from './driver.js';
import type { Script } from './scripts.js';

/** Runs a script by its hash, and sends its source only to a server that lacks it. */
export function runScript(client: Client, script: Script, keys: string[], args: string[]): Promise<unknown> {
  const rest = [`${keys.length}`, ...keys, ...args];
  return client.send(keys[0], ['EVALSHA', script.sha].concat(rest)).catch((error: unknown) => {
    if (!(error instanceof Error && error.message.startsWith('NOSCRIPT'))) throw error;
    return client.send(keys[0], ['EVAL', script.source].concat(rest));
  });
}
