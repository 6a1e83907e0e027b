import { isPlainObject } from '../../../core/port.js';
import { hasOtherSubscribers } from '../outbound.js';

export type Fetch = (input: string | URL | Request, init?: RequestInit) => Promise<Response>;

type Dispatcher = { dispatch: unknown };

/** Where every copy of undici, Node's included, keeps the global dispatcher. Version 8 wraps it for the older name. */
const [DISPATCHER, OLDER_DISPATCHER] = [2, 1].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
const plainAgents = new WeakMap<Dispatcher, boolean>();

/**
 * The `fetch` below the cache. A hit never reaches it, so a response is shared only if it is known beforehand to treat
 * all callers alike. Whatever is not recognised here counts as code that may not, which costs hits and never safety.
 */
export class Transport {
  readonly fetch: Fetch;
  private readonly standIn: string | undefined;
  private hasWarned = false;

  constructor(
    own: Fetch | undefined,
    private readonly sameForEveryone: boolean | undefined,
  ) {
    // Taken now, so that the cache can be installed as the global `fetch`.
    const fetch = own ?? globalThis.fetch;
    this.fetch = (input, init) => fetch(input, init);
    if (!isNodesOwn(fetch)) this.standIn = own ? 'the fetch option' : 'a patch of the global fetch';
  }

  /** Names what may send a request with other fields, or to another place, than it was given. */
  meddler(request: Request | undefined): string | undefined {
    if (this.standIn !== undefined) return this.standIn;
    if (request !== undefined) return 'a dispatcher inside a Request object';
    if (!hasPlainDispatcher()) return 'the global dispatcher';
    return hasOtherSubscribers() ? 'a subscriber to undici:request:create, such as a tracer' : undefined;
  }

  /** Whether callers may get one another's responses. The first refusal that nobody asked for is a warning. */
  allowsSharing(request: Request | undefined): boolean {
    if (this.sameForEveryone !== undefined) return this.sameForEveryone;
    const meddler = this.meddler(request);
    if (meddler === undefined) return true;
    if (!this.hasWarned) {
      const message =
        `cachedFetch is bypassing the cache, because ${meddler} could change a request for its user. ` +
        "If nothing below the cache depends on who is calling, set sameForEveryone: true. Otherwise use cachedFetch's as().";
      process.emitWarning(message, { code: 'SAFEHIT_FETCH_BYPASSED' });
    }
    this.hasWarned = true;
    return false;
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
  if (!isA(dispatcher, 'Agent')) return false;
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
