import { isBackground, peekPrevious, publish } from '../../core/port.js';
import type { Clock, LoadContext } from '../../index.js';
import { discard, joinChunks, share, toReadable } from './body.js';
import type { Exchange } from './exchange.js';
import { OriginFailure, type OriginResponse } from './origin.js';
import { type Body, relayed, tailor, whole } from './rules/answers.js';
import { hasNoBody } from './rules/fields.js';
import type { Profile } from './rules/profile.js';
import { ageOf, windowsOf } from './rules/reuse.js';
import { assess, hasValidator, type Refusal, type StoredHead, type StoredResponse } from './rules/storage.js';
import { tagsOf } from './rules/tags.js';
import { type FieldChanges, freshen, validatorsOf } from './rules/validation.js';
import { selects } from './rules/variants.js';

/** What a load tells its waiters as soon as it has the head. */
export type Progress =
  | { readonly kind: 'response'; readonly head: StoredHead; readonly open: () => Body | undefined }
  | { readonly kind: 'hit-for-pass'; readonly traits: number };

type Context = LoadContext<Exchange>;

const SERVER_ERRORS = new Set([500, 502, 503, 504]);
const UNCONDITIONAL: FieldChanges = {
  'if-none-match': undefined,
  'if-modified-since': undefined,
  'if-range': undefined,
  range: undefined,
};

/** The loader: asks the origin, answers its own caller, and returns the response if it may be stored. */
export class Filler {
  constructor(
    private readonly profile: Profile,
    private readonly clock: Clock,
    private readonly maxBodyBytes: number,
  ) {}

  load(ctx: Context): Promise<StoredResponse | undefined> {
    const exchange = ctx.context;
    if (isBackground(ctx)) return this.fill(ctx, undefined);
    const load = this.fill(ctx, exchange);
    exchange.load = load;
    return load;
  }

  /** Whether a response that was fetched outside a load could have been stored, and if not, why. */
  assess(exchange: Pick<Exchange, 'request'>, response: OriginResponse, sentAt: number): StoredHead | Refusal {
    const receivedAt = this.clock.wallTime();
    // A handler's running time is not time in transit, so it does not age the response.
    const timing = { sentAt: this.profile.remote ? sentAt : receivedAt, receivedAt };
    const head = assess(exchange.request, response, this.profile, timing);
    if (typeof head === 'string') return head;
    const { body, fields } = response;
    const length = body instanceof Uint8Array ? body.length : Number(fields['content-length']);
    return response.refusal ?? (length > this.maxBodyBytes ? 'too-large' : head);
  }

  /** `caller` is absent in the background. */
  private async fill(ctx: Context, caller: Exchange | undefined): Promise<StoredResponse | undefined> {
    const exchange = ctx.context;
    const stored = peekPrevious(ctx) as StoredResponse | undefined;
    const previous = stored !== undefined && selects(stored, exchange.request) ? stored : undefined;
    const validated = previous !== undefined && hasValidator(previous.fields) ? previous : undefined;
    const sentAt = this.clock.wallTime();
    const received = await this.ask(ctx, caller, validated);
    if (SERVER_ERRORS.has(received.status) && previous !== undefined && mayStandIn(previous, exchange)) {
      if (caller === undefined) discard(received.body);
      throw new OriginFailure(received);
    }

    const confirmed = received.status === 304 ? validated : undefined;
    if (confirmed) discard(received.body);
    const response = confirmed ? { ...freshen(confirmed, received), body: confirmed.body } : received;
    const status = { fwd: exchange.reason, fwdStatus: received.status };
    const head = ctx.signal.aborted ? 'too-slow' : this.assess(exchange, response, sentAt);
    const tags = tagsOf(response.fields);
    if (typeof head === 'string' || tags === undefined) {
      const refusal = typeof head === 'string' ? head : 'tags';
      const message = relayed(response, { ...status, detail: refusal }, this.profile);
      // The client's validators were replaced on the way, so they are checked here.
      this.deliver(
        caller,
        response.body,
        validated ? tailor(exchange.request, message, this.profile, sentAt) : message,
      );
      if (response.status < 500 && refusal !== 'status' && refusal !== 'too-slow') {
        publish(ctx, { kind: 'hit-for-pass', traits: exchange.request.traits } satisfies Progress);
      }
      return decline(ctx);
    }

    ctx.addTags(tags);
    const answer = (body: Body): void => {
      const now = this.clock.wallTime();
      const age = confirmed || head.fields.age !== undefined ? ageOf(head, now) : undefined;
      const full = whole(head, body, age, { ...status, stored: true }, this.profile);
      this.deliver(caller, body, tailor(exchange.request, full, this.profile, now));
    };
    const body = confirmed?.body ?? (await this.record(ctx, head, response.body, answer));
    if (confirmed) answer(confirmed.body);
    // A handler may end its body early, and without an error, when it sees that its client has gone.
    const cutShort = !this.profile.remote && caller?.origin.signal?.aborted;
    if (body === undefined || cutShort || !hasDeclaredLength(head, body)) return decline(ctx);
    if (received.lateCookie !== undefined && (await received.lateCookie)) return decline(ctx);
    publish(ctx, { kind: 'response', head, open: () => body } satisfies Progress);
    ctx.setFreshness(windowsOf(head, this.clock.wallTime()));
    return { ...head, body };
  }

  private async ask(
    ctx: Context,
    caller: Exchange | undefined,
    validated: StoredHead | undefined,
  ): Promise<OriginResponse> {
    const validators = validated && validatorsOf(validated);
    try {
      if (caller !== undefined) return await caller.send(validators ?? ownValidators(this.profile), ctx.signal);
      const { refresh } = ctx.context.origin;
      if (refresh === undefined) throw new Error('This origin cannot be asked in the background.');
      return await refresh({ ...UNCONDITIONAL, ...validators }, ctx.signal);
    } catch (error) {
      throw new OriginFailure(undefined, error);
    }
  }

  /** Hands the body to `answer` at once, and resolves when it is whole or will not be kept. */
  private async record(
    ctx: Context,
    head: StoredHead,
    body: Body,
    answer: (body: Body) => void,
  ): Promise<Uint8Array | undefined> {
    if (body instanceof Uint8Array) {
      const bytes = joinChunks([body], body.length);
      answer(bytes);
      return bytes;
    }
    const shared = share(toReadable(body), this.maxBodyBytes, this.clock);
    answer(shared.open() as Body);
    ctx.signal.addEventListener('abort', () => shared.abandon());
    // A handler's stream ends with its own client's connection, so there the waiters get only a whole body.
    if (this.profile.remote) publish(ctx, { kind: 'response', head, open: () => shared.open() } satisfies Progress);
    else if (!isBackground(ctx)) ctx.context.origin.signal?.addEventListener('abort', () => shared.abandon());
    return shared.bytes.catch((error: unknown) => {
      throw new OriginFailure(undefined, error);
    });
  }

  private deliver(caller: Exchange | undefined, body: Body, message: OriginResponse): void {
    if (caller === undefined || message.body !== body) discard(body);
    caller?.answer(message);
  }
}

/** The client's validators go to the origin as they are, except a date that may come from another user's page. */
export function ownValidators(profile: Profile): FieldChanges {
  return profile.conceals ? { 'if-modified-since': undefined } : {};
}

function decline(ctx: Context): undefined {
  ctx.noStore({ share: false });
  return undefined;
}

function mayStandIn(previous: StoredHead, exchange: Exchange): boolean {
  return previous.staleIfError > 0 || previous.staleWhileRevalidate > 0 || exchange.asked.has('stale-if-error');
}

function hasDeclaredLength({ status, fields }: StoredHead, body: Uint8Array): boolean {
  const declared = fields['content-length'];
  return declared === undefined || hasNoBody(status) || Number(declared) === body.length;
}
