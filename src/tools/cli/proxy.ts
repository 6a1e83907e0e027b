import { once } from 'node:events';
import { isIPv6 } from 'node:net';
import { type Command, Option } from 'commander';
import { ProxyServer } from '../../adapters/http/proxy/server.js';
import { createCache } from '../../cache.js';
import { invalidOption, parseBytes, parseDuration } from '../../core/model/units.js';
import type { Store } from '../../core/tier.js';

interface Flags {
  origin: string;
  port: string;
  host: string;
  redis?: string;
  namespace?: string;
  memory: string;
  maxBody: string;
  maxUpload: string;
  timeout: string;
  drain: string;
  trustProxy?: boolean;
  purgeToken?: string;
}

const SHORTEST_TOKEN = 16;

export function configure(command: Command): void {
  command
    .requiredOption('--origin <url>', 'the one server to cache, such as http://127.0.0.1:3000')
    .option('--port <number>', 'the port to listen on; 0 picks a free one', '8080')
    .option('--host <address>', 'the address to listen on', '127.0.0.1')
    .addOption(new Option('--redis <url>', 'share responses and purges with other proxies').env('SAFEHIT_REDIS_URL'))
    .option('--namespace <name>', "the cache's namespace in Redis")
    .option('--memory <size>', 'the most that stored responses may take', '256MB')
    .option('--max-body <size>', 'a larger response streams through unstored', '8MB')
    .option('--max-upload <size>', 'a larger request body is refused', '100MB')
    .option('--timeout <duration>', 'the longest that the origin may be silent', '60s')
    .option('--drain <duration>', 'how long requests may go on after SIGTERM', '25s')
    .option('--trust-proxy', 'keep Forwarded and X-Forwarded-* from the load balancer in front')
    .addOption(new Option('--purge-token <token>', 'turn on POST /.safehit/purge').env('SAFEHIT_PURGE_TOKEN'))
    .action(run);
}

async function run(flags: Flags): Promise<void> {
  const port = /^\d+$/.test(flags.port) ? Number(flags.port) : Number.NaN;
  if (!(port <= 65_535)) throw invalidOption('--port', 'a number from 0 to 65535');
  const { purgeToken } = flags;
  if (purgeToken !== undefined && purgeToken.length < SHORTEST_TOKEN) {
    throw invalidOption('--purge-token', `at least ${SHORTEST_TOKEN} characters long`);
  }
  const settings = {
    origin: parseOrigin(flags.origin),
    timeoutMs: parseDuration(flags.timeout, '--timeout'),
    maxBodyBytes: parseBytes(flags.maxBody, '--max-body'),
    maxUploadBytes: parseBytes(flags.maxUpload, '--max-upload'),
    trustProxy: flags.trustProxy === true,
    purgeToken,
    onError: throttledLog(),
  };
  if (!(settings.timeoutMs >= 1 && settings.timeoutMs <= 86_400_000))
    throw invalidOption('--timeout', 'from 1ms to 1d');
  const drainMs = parseDuration(flags.drain, '--drain');
  const maxBytes = parseBytes(flags.memory, '--memory');
  const cache = createCache({ maxBytes, namespace: flags.namespace, store: await storeAt(flags.redis) });
  try {
    const proxy = new ProxyServer(cache, settings);
    const stopping = Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]);
    const { address, port: bound } = await proxy.listen(port, flags.host);
    console.log(`Caching ${settings.origin.origin} at http://${isIPv6(address) ? `[${address}]` : address}:${bound}`);
    await stopping;
    console.log('Draining.');
    await proxy.drain(drainMs);
  } finally {
    await cache.close();
  }
}

function parseOrigin(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url !== undefined && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`) return url;
  throw invalidOption('--origin', 'an http or https URL without a path or a password, such as http://127.0.0.1:3000');
}

async function storeAt(url: string | undefined): Promise<Store | undefined> {
  if (url === undefined) return undefined;
  const { redisStore } = await import('../../adapters/redis/index.js');
  return redisStore({ url });
}

/** At most a line a second, so that an origin that is down does not fill the disk. */
function throttledLog(): (error: unknown) => void {
  let quietUntil = 0;
  return (error) => {
    if (performance.now() < quietUntil) return;
    quietUntil = performance.now() + 1000;
    const { code, message } = error as NodeJS.ErrnoException;
    console.error(`safehit: a request to the origin failed: ${message || code}`);
  };
}
