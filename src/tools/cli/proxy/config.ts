// The proxy's settings. Each is a flag, and a member of the configuration file under its name in camel case.
import { type Command, Option } from 'commander';
import { isPlainObject } from '../../../core/model/canonical.js';
import { SafehitError } from '../../../core/model/errors.js';
import { invalidOption, parseBytes, parseDuration } from '../../../core/model/units.js';
import { type ConfigFile, readConfigFile } from './config-file.js';

/** `value` is text from a flag, or anything from the file. `name` is what to blame. */
type Parse<T> = (value: unknown, name: string) => T;

interface Setting<T> {
  readonly option: Option;
  readonly parse: Parse<T>;
}

const SHORTEST_TOKEN = 16;
const DAY_MS = 86_400_000;

const text: Parse<string> = (value, name) => {
  if (typeof value === 'string' && value !== '') return value;
  throw invalidOption(name, 'text that is not empty');
};

const truth: Parse<boolean> = (value = false, name) => {
  if (typeof value === 'boolean') return value;
  throw invalidOption(name, 'true or false');
};

function whole(least: number, most: number): Parse<number> {
  return (value, name) => {
    const number = /^\d+$/.test(String(value)) && typeof value !== 'object' ? Number(value) : Number.NaN;
    if (number >= least && number <= most) return number;
    throw invalidOption(name, `a number from ${least} to ${most}`);
  };
}

/** A bare number is refused: nginx would read seconds, and the library milliseconds. */
const duration: Parse<number> = (value, name) => {
  if (typeof value === 'string' && /[a-z]$/.test(value)) return parseDuration(value, name);
  throw invalidOption(name, 'a duration with its unit, such as 30s or 10m');
};

const timeout: Parse<number> = (value, name) => {
  const ms = duration(value, name);
  if (ms >= 1 && ms <= DAY_MS) return ms;
  throw invalidOption(name, 'from 1ms to 1d');
};

const size: Parse<number> = (value, name) => {
  if (typeof value === 'string' && /b$/i.test(value)) return parseBytes(value.toUpperCase().replace('IB', 'B'), name);
  throw invalidOption(name, 'a size with its unit, such as 256MB');
};

const origin: Parse<string> = (value, name) => {
  const url = typeof value === 'string' && URL.canParse(value) ? new URL(value) : undefined;
  if (url !== undefined && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`) return url.origin;
  throw invalidOption(name, 'an http or https URL without a path or a password, such as http://127.0.0.1:3000');
};

const token: Parse<string> = (value, name) => {
  if (typeof value === 'string' && value.length >= SHORTEST_TOKEN) return value;
  throw invalidOption(name, `at least ${SHORTEST_TOKEN} characters long`);
};

function optional<T>(parse: Parse<T>): Parse<T | undefined> {
  return (value, name) => (value === undefined ? undefined : parse(value, name));
}

function setting<T>(
  flags: string,
  help: string,
  parse: Parse<T>,
  more: { usual?: string; env?: string } = {},
): Setting<T> {
  const option = new Option(flags, help).default(more.usual);
  return { option: more.env === undefined ? option : option.env(more.env), parse };
}

const port = whole(0, 65_535);

/** These shape the sockets, the store or the memory, so a change takes a restart. */
const FIXED = {
  origin: setting('--origin <url>', 'the one server to cache, such as http://127.0.0.1:3000', origin),
  port: setting('--port <number>', 'the port to listen on; 0 picks a free one', port, { usual: '8080' }),
  host: setting('--host <address>', 'the address to listen on', text, { usual: '127.0.0.1' }),
  adminPort: setting('--admin-port <number>', 'serve /healthz, /readyz and /metrics on this port', optional(port)),
  adminHost: setting('--admin-host <address>', 'the address of that port', text, { usual: '127.0.0.1' }),
  redis: setting('--redis <url>', 'share responses and purges with other proxies', optional(text), {
    env: 'SAFEHIT_REDIS_URL',
  }),
  namespace: setting('--namespace <name>', "the cache's namespace in the store", optional(text)),
  memory: setting('--memory <size>', 'the most that stored responses may take', size, { usual: '256MB' }),
  maxBody: setting('--max-body <size>', 'a larger response streams through unstored', size, { usual: '8MB' }),
  timeout: setting('--timeout <duration>', 'the longest that the origin may be silent', timeout, { usual: '60s' }),
};

const RELOADED = {
  maxUpload: setting('--max-upload <size>', 'a larger request body is refused', size, { usual: '100MB' }),
  drain: setting('--drain <duration>', 'how long requests may go on after SIGTERM', duration, { usual: '25s' }),
  accessLog: setting('--access-log <file>', 'append a line for each request; - is standard output', optional(text)),
  trustProxy: setting('--trust-proxy', 'keep Forwarded and X-Forwarded-* from the load balancer in front', truth),
  purgeToken: setting('--purge-token <token>', 'turn on POST /.safehit/purge', optional(token), {
    env: 'SAFEHIT_PURGE_TOKEN',
  }),
};

const SETTINGS = { ...FIXED, ...RELOADED };

export type Config = { readonly [Name in keyof typeof SETTINGS]: ReturnType<(typeof SETTINGS)[Name]['parse']> };

export function addSettings(command: Command): void {
  for (const { option } of Object.values(SETTINGS)) command.addOption(option);
}

/** From the flags and the file, else the environment, else the defaults. It reads the file each time. */
export function readConfig(command: Command): Config {
  const path: string | undefined = command.getOptionValue('config');
  const file = path === undefined ? undefined : readConfigFile(path);
  const written = file === undefined ? {} : membersOf(file.content, Object.keys(SETTINGS), file.nameOf);
  const entries = Object.entries(SETTINGS).map(([name, { option, parse }]) => {
    const source = command.getOptionValueSource(name);
    if (file === undefined || !Object.hasOwn(written, name)) {
      return [name, parse(command.getOptionValue(name), `${source === 'env' ? option.envVar : option.long}`)];
    }
    // If the flag won, an edit of the file would be reloaded to no effect.
    if (source === 'cli') throw invalid(`${file.nameOf(name)} is also given as ${option.long}. Remove one.`);
    return [name, parse(written[name], file.nameOf(name))];
  });
  return Object.fromEntries(entries) as Config;
}

/** Throws if `next` differs in something that a running proxy cannot change. */
export function checkReloadable(current: Config, next: Config): void {
  const changed = (Object.keys(FIXED) as (keyof typeof FIXED)[]).filter((name) => current[name] !== next[name]);
  if (changed.length > 0) throw invalid(`Changing ${changed.join(', ')} takes a restart.`);
}

function membersOf(value: unknown, known: readonly string[], nameOf: ConfigFile['nameOf']): Record<string, unknown> {
  if (typeof value !== 'object' || value === null || !isPlainObject(value)) {
    throw invalidOption(nameOf(), 'a mapping, with lines such as "name: value"');
  }
  const stranger = Object.keys(value).find((name) => !known.includes(name));
  if (stranger === undefined) return value as Record<string, unknown>;
  const letters = (name: string): string => name.toLowerCase().replace(/[^a-z]/g, '');
  const meant = known.find((name) => letters(name) === letters(stranger));
  throw invalid(`${nameOf(stranger)} is unknown. ${meant ? `Write ${meant}.` : `The names are ${known.join(', ')}.`}`);
}

function invalid(message: string): SafehitError {
  return new SafehitError('SAFEHIT_INVALID_OPTION', message);
}
