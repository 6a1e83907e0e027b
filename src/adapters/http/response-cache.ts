import { randomUUID } from 'node:crypto';
import { type CacheStatus, cacheHandle, INTERNAL, ignore } from '../../core/port.js';
import type { Cache, Clock, Duration, LoadContext, Scope } from '../../index.js';
import { Exchange } from './exchange.js';
import { Filler, ownValidators } from './fill.js';
import { HitForPass } from './hit-for-pass.js';
import { codeOf, type Identity, identityOf, LookUps, overloaded, type Responses } from './look-ups.js';
import { type Origin, OriginFailure } from './origin.js';
import { type Message, notCached, relayed, SWITCHED } from './rules/answers.js';
import type { Directives } from './rules/directives.js';
import { type Profile, profileOf, type Role } from './rules/profile.js';
import { type CacheRequest, isSafe, Trait } from './rules/request.js';
import { directivesOf } from './rules/reuse.js';
import { STORED_FORMAT, type StoredResponse } from './rules/storage.js';
import { tagsOfUrl } from './rules/tags.js';
import { variantOf } from './rules/variants.js';
import { Transit } from './transit.js';
import { Turns } from './turns.js';
import { write } from './write.js';

export interface ResponseCacheOptions {
  readonly name: string;
  readonly role: Role;
  readonly scope: Scope;
  readonly maxBodyBytes: number;
  /** How long a response may take and still be stored. */
  readonly fillTimeoutMs: number;
  /** `false` keeps responses out of the shared store. */
  readonly shared?: boolean | undefined;
  /** The budget for bodies that are being recorded or sent. */
  readonly maxTransitBytes?: number | undefined;
  /** Loads at the origin at once. More wait for up to `fillTimeoutMs`, and then get a 503. */
  readonly maxLoads?: number | undefined;
  readonly serveDisconnected?: Duration | undefined;
}

/** Characters of host, target and forwarding fields. Longer requests bypass, well within the engine's identity limit. */
const LONGEST_URL = 8000;
/** A stored response's objects, its prepared hit and the engine's entry. */
const OVERHEAD_BYTES = 1200;
const TRANSIT_BYTES = 128 * 2 ** 20;

/** HTTP caching over one definition: sends each request to a look-up, to the origin, or through a write. */
export class ResponseCache {
  readonly profile: Profile;
  readonly transit: Transit;
  private readonly clock: Clock;
  private readonly filler: Filler;
  private readonly responses: Responses;
  private readonly hitForPass = new HitForPass();
  private readonly turns: Turns | undefined;
  private readonly passing = new WeakSet<object>();
  private readonly lookUps: LookUps;

  constructor(
    readonly cache: Cache,
    options: ResponseCacheOptions,
  ) {
    this.profile = profileOf(options.role, options.scope);
    this.clock = cacheHandle(cache).clock;
    const { maxBodyBytes } = options;
    this.transit = new Transit(options.maxTransitBytes ?? Math.max(TRANSIT_BYTES, 4 * maxBodyBytes));
    this.filler = new Filler(this.profile, { maxBodyBytes, transit: this.transit, clock: this.clock }, this.hitForPass);
    this.turns = this.profile.remote ? undefined : new Turns();
    const definition = {
      name: options.name,
      version: STORED_FORMAT,
      scope: options.scope,
      key: ['host', 'target', 'variant'],
      resource: ['host', 'target'],
      load: (_: Identity, ctx: LoadContext<Exchange>) => {
        this.turns?.hold(ctx, ctx.context.request);
        return this.filler.load(ctx);
      },
      tags: ({ host, target }: Identity) => tagsOfUrl(host, target),
      size: weigh,
      ttl: 0,
      isTransient: (error: unknown) => error instanceof OriginFailure,
      loadTimeout: options.fillTimeoutMs,
      maxLoads: options.maxLoads,
      serveDisconnected: options.serveDisconnected,
      shared: options.shared ?? true,
      backoff: false,
      [INTERNAL]: { owned: true, transparent: true, scoped: options.role !== 'proxy' },
    };
    // The scope is known only at run time, which `define`'s types cannot follow.
    this.responses = cache.define(definition as never) as unknown as Responses;
    this.lookUps = new LookUps(this.responses, cacheHandle(cache), this.profile, this.transit, this.hitForPass);
  }

  /** An adapter has found middleware around the cache that can change a head as it leaves. */
  noteSurroundings(): void {
    this.lookUps.noteSurroundings();
  }

  /** Whether a request is looked up for the first time. One middleware may be mounted twice on its way. */
  enter(request: object): boolean {
    return !this.passing.has(request) && Boolean(this.passing.add(request));
  }

  /** The answer, if memory holds a fresh one and the request asks for nothing more. */
  hit(request: CacheRequest): Message | undefined {
    const isPlain = (request.traits & (Trait.directives | Trait.bypass)) === 0 && isReadable(request);
    return isPlain ? this.lookUps.hit(request) : undefined;
  }

  /** Answers any request. It rejects only with the origin's error or the caller's abort. */
  async respond(live: CacheRequest, origin: Origin): Promise<Message> {
    const request = live.snapshot();
    if (!isSafe(request.method)) return write(this.cache, this.profile, request, origin);
    const asked = directivesOf(request);
    if (request.method !== 'GET' && request.method !== 'HEAD') return this.pass(request, origin, { fwd: 'method' });
    const bypasses = (request.traits & Trait.bypass) !== 0 || !isReadable(request);
    if (bypasses || asked.has('no-store')) {
      if (asked.has('only-if-cached')) return notCached();
      return this.pass(request, origin, { fwd: bypasses ? 'bypass' : 'request' });
    }
    this.turns?.arrive(request);
    try {
      return await this.find(request, asked, origin);
    } finally {
      this.turns?.leave(request);
    }
  }

  /** Forwards a request that reads and stores nothing. One that changes state still invalidates. */
  bypass(request: CacheRequest, origin: Origin, detail?: string): Promise<Message> {
    return isSafe(request.method)
      ? this.pass(request, origin, { fwd: 'bypass', detail })
      : write(this.cache, this.profile, request, origin);
  }

  private async find(request: CacheRequest, asked: Directives, origin: Origin): Promise<Message> {
    let variant = request.setting;
    let status: CacheStatus = { fwd: 'miss' };
    let isPurged = false;
    // A turn for the URL, one for the variant, and one after a load was lost with its caller or an entry was purged.
    for (let turn = 0; turn < 3; turn++) {
      const exchange = new Exchange(request, asked, origin);
      const outcome = await this.lookUps.read(exchange, variant, isPurged);
      isPurged ||= outcome.kind === 'purged';
      if (exchange.isSwitched) status = SWITCHED;
      if (outcome.kind === 'answer') return { ...outcome.message, transit: this.transit };
      if (outcome.kind === 'alone') break;
      if (outcome.kind === 'other-variant') variant = variantOf(outcome.found, request);
    }
    if (asked.has('only-if-cached')) return notCached();
    if (request.method === 'HEAD' && !this.hitForPass.has(request)) return this.passInTurn(request, origin, status);
    return this.pass(request, origin, status);
  }

  private async pass(request: CacheRequest, origin: Origin, status: CacheStatus): Promise<Message> {
    const sentAt = this.clock.wallTime();
    const response = await origin.send(ownValidators(request, this.profile), origin.signal);
    if (this.hitForPass.has(request) && typeof this.filler.assess({ request }, response, sentAt) !== 'string') {
      this.hitForPass.delete(request);
    }
    return relayed(request, response, status, this.profile);
  }

  /** A miss that can fill nothing still takes its turn at the origin, as a load that no other request can join. */
  private async passInTurn(request: CacheRequest, origin: Origin, status: CacheStatus): Promise<Message> {
    let passed: Promise<Message> | undefined;
    const load = (_: unknown, ctx: LoadContext): Promise<void> => {
      ctx.noStore({ share: false });
      this.turns?.hold(ctx, request);
      passed ??= this.pass(request, origin, status);
      return passed.then(ignore, ignore);
    };
    const context = new Exchange(request, directivesOf(request), origin);
    const signal = this.profile.remote ? origin.signal : undefined;
    try {
      await this.responses.getDetailed(identityOf(request, randomUUID()), { context, signal, [INTERNAL]: { load } });
    } catch (error) {
      signal?.throwIfAborted();
      if (passed === undefined && codeOf(error) === 'SAFEHIT_OVERLOADED') return overloaded();
    }
    passed ??= this.pass(request, origin, status);
    return passed;
  }
}

function isReadable({ method, host, target, setting }: CacheRequest): boolean {
  return (method === 'GET' || method === 'HEAD') && host.length + target.length + setting.length <= LONGEST_URL;
}

function weigh(stored: StoredResponse | undefined): number {
  const text = Object.entries(stored?.fields ?? {}).reduce(
    (sum, [name, value]) => sum + 3 * (name.length + value.length) + 64,
    0,
  );
  return OVERHEAD_BYTES + text + (stored?.body.length ?? 0);
}
