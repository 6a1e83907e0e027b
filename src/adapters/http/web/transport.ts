import { isPlainObject } from '../../../core/port.js';
import { outbound } from '../outbound.js';

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

type Dispatcher = { dispatch: unknown };

/** Where every copy of undici, Node's included, keeps the global dispatcher. Version 8 wraps it for the older name. */
const [DISPATCHER, OLDER_DISPATCHER] = [2, 1].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
const plainAgents = new WeakMap<Dispatcher, boolean>();

/**
 * The `fetch` below the cache. A hit never reaches it, so a response is shared only if it is known beforehand to treat
 * all callers alike. Whatever is not recognised here counts as code that may not.
 */
export class Transport {
  readonly fetch: Fetch;
  /** Whether it is other code than Node's. */
  readonly isCustom: boolean;
  private hasWarned = false;

  constructor(
    own: Fetch | undefined,
    private readonly sameForEveryone: boolean | undefined,
  ) {
    // Taken now, so that the cache can be installed as the global `fetch`.
    const fetch = own ?? globalThis.fetch;
    this.fetch = (input, init) => fetch(input, init);
    this.isCustom = !isNodesOwn(fetch);
  }

  /** Whether callers may get one another's responses. */
  treatsAllAlike(request: Request | undefined): boolean {
    return this.sameForEveryone ?? this.meddler(request) === undefined;
  }

  /** Says once why they may not, unless the options said so. */
  warn(request: Request | undefined): void {
    if (this.hasWarned || this.sameForEveryone === false) return;
    this.hasWarned = true;
    const message =
      `cachedFetch is bypassing the cache, because ${this.meddler(request)} could change a request for its user. ` +
      "If nothing below the cache depends on who is calling, set sameForEveryone: true. Otherwise use cachedFetch's as().";
    process.emitWarning(message, { code: 'SAFEHIT_FETCH_BYPASSED' });
  }

  /** Names what may send a request with other fields, or to another place, than it was given. */
  private meddler(request: Request | undefined): string | undefined {
    if (this.isCustom) return 'a custom or patched fetch';
    if (request !== undefined) return 'a dispatcher inside a Request object';
    if (!hasPlainDispatcher()) return 'the global dispatcher';
    return outbound.hasOtherSubscribers() ? 'a subscriber to undici:request:create, such as a tracer,' : undefined;
  }
}

/** Node keeps no other reference to its `fetch`. */
function isNodesOwn(fetch: Fetch): boolean {
  return /internal\/deps\/undici|lazyUndici\(\)/.test(Function.prototype.toString.call(fetch));
}

/** Which name `fetch` reads depends on Node's version, and an older undici sets only the older one, so both count. */
function hasPlainDispatcher(): boolean {
  const dispatcher: Dispatcher | undefined = Reflect.get(globalThis, DISPATCHER);
  const older: Dispatcher | undefined = Reflect.get(globalThis, OLDER_DISPATCHER);
  const isWrapper = dispatcher !== undefined && older !== undefined && isA(older, 'Dispatcher1Wrapper');
  return isPlainAgent(dispatcher) && (isWrapper || isPlainAgent(older));
}

/** Interceptors replace an instance's `dispatch`. */
function isA(dispatcher: Dispatcher, className: string): boolean {
  const { name, prototype } = dispatcher.constructor;
  return name === className && dispatcher.dispatch === prototype.dispatch;
}

/** There is none until undici is first used. */
function isPlainAgent(dispatcher: Dispatcher | undefined): boolean {
  if (dispatcher === undefined) return true;
  // Undici's own class inherits `dispatch`. One that has its own is a namesake, or patched.
  if (!isA(dispatcher, 'Agent') || Object.hasOwn(dispatcher.constructor.prototype, 'dispatch')) return false;
  if (!plainAgents.has(dispatcher)) plainAgents.set(dispatcher, hasPlainOptions(dispatcher));
  return plainAgents.get(dispatcher) === true;
}

/** Merely importing undici installs an agent, and no API tells that one from an agent with a factory or a certificate. */
function hasPlainOptions(agent: Dispatcher): boolean {
  const [factory, options] = ['factory', 'options'].map((name) => {
    const key = Object.getOwnPropertySymbols(agent).find(({ description }) => description === name);
    return key && Reflect.get(agent, key);
  });
  return factory?.name === 'defaultFactory' && options !== undefined && onlyTunes(options);
}

/** Limits, timeouts and switches can hold no code, credential or address. */
function onlyTunes(option: unknown): boolean {
  if (option === undefined || option === null) return true;
  if (typeof option === 'object') return isPlainObject(option) && Object.values(option).every(onlyTunes);
  return typeof option === 'number' || typeof option === 'boolean';
}
