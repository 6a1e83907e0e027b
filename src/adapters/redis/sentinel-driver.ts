// Finds the primary through Sentinel, for either library. Their own Sentinel clients hide their sockets, which would
// keep a script from exiting, and cannot ask each Sentinel what it believes.
import { ignore, sleep } from '../../core/port.js';
import type { Clock } from '../../index.js';
import type { Address, Client, ClientFactory, Driver } from './driver.js';
import { locatedClient, type Open } from './located-client.js';
import { parseFields } from './replies.js';

/** How long the other Sentinels get once one has answered. */
const STRAGGLER_MS = 100;

/** Where a `host:port` that a Sentinel announces is reached from here. */
export type AddressMap = Record<string, Address> | ((address: string) => Address | null | undefined);

export function translate(map: AddressMap | undefined, address: Address): Address {
  const key = `${address.host}:${address.port}`;
  return (typeof map === 'function' ? map(key) : map?.[key]) ?? address;
}

/** What the user's Sentinel client is set up with. */
export interface SentinelSettings {
  readonly name: string;
  readonly keyPrefix: string;
  readonly seeds: readonly Address[];
  readonly addressMap: AddressMap | undefined;
  toSentinel(address: Address): Client | Promise<Client>;
  toServer(address: Address): Client | Promise<Client>;
}

interface Answer {
  readonly sentinel: Client;
  readonly primary: Address;
  readonly configEpoch: number;
  readonly others: readonly Address[];
}

export function sentinelDriver(settings: SentinelSettings): Driver {
  const { name, keyPrefix, seeds } = settings;
  const known = new Map<string, ClientFactory>();
  const announced = (host: string, port: string): Address =>
    translate(settings.addressMap, { host, port: Number(port) });

  function learn(others: readonly Address[]): void {
    known.clear();
    for (const address of [...seeds, ...others]) {
      known.set(`${address.host}:${address.port}`, { create: () => settings.toSentinel(address) });
    }
  }

  async function ask(sentinel: Client): Promise<Answer> {
    const about = (topic: string) => sentinel.send('', ['SENTINEL', topic, name]) as Promise<unknown[]>;
    // In this order, the address is never older than the epoch.
    const [view, address, others] = await Promise.all(['MASTER', 'GET-MASTER-ADDR-BY-NAME', 'SENTINELS'].map(about));
    return {
      sentinel,
      primary: announced(String(address[0]), String(address[1])),
      configEpoch: Number(parseFields(view)['config-epoch']),
      others: others.map(parseFields).map(({ ip, port }) => announced(ip, port)),
    };
  }

  /** A Sentinel that is cut off from the rest goes on naming the old primary, so the first answer will not do. */
  async function latestAnswer(open: Open, clock: Clock): Promise<Answer> {
    const answers: Answer[] = [];
    const asked: Client[] = [];
    const done = new AbortController();
    const asking = [...known.values()].map(async (factory) => {
      const sentinel = await factory.create(clock);
      if (done.signal.aborted) return;
      asked.push(sentinel);
      answers.push(await ask(await open(sentinel)));
    });
    await Promise.any(asking).catch(({ errors: [cause] }: AggregateError) => {
      throw new Error(`No Sentinel names the primary of ${JSON.stringify(name)}: ${cause.message}`, { cause });
    });
    await Promise.race([Promise.allSettled(asking), sleep(clock, STRAGGLER_MS, done.signal)]);
    done.abort();
    const latest = answers.reduce((best, answer) => (answer.configEpoch > best.configEpoch ? answer : best));
    for (const sentinel of asked) if (sentinel !== latest.sentinel) sentinel.destroy();
    learn(answers.flatMap(({ others }) => others));
    return latest;
  }

  async function locate(open: Open, clock: Clock): Promise<Client> {
    const { sentinel, primary } = await latestAnswer(open, clock);
    const server = await settings.toServer(primary);
    const onSwitch = (message: string): void => {
      if (message.startsWith(`${name} `)) server.destroy();
    };
    // It only saves time: operations on a deposed primary fail, and that replaces the connection too.
    sentinel.subscribe(['+switch-master'], onSwitch).catch(ignore);
    return open(server);
  }

  learn([]);
  return { keyPrefix, sentinels: { name, known }, create: (clock) => locatedClient((open) => locate(open, clock)) };
}
