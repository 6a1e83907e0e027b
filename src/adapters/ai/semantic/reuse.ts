import {
  type Args,
  canonical,
  checkGetOptions,
  Deadline,
  type DefinitionHandle,
  INTERNAL,
  ignore,
  type Parts,
  timeoutMs,
} from '../../../core/port.js';
import { type Definition, type Detailed, type GetOptions, SafehitError } from '../../../index.js';
import type { SemanticDecision, SemanticMissReason, SemanticStats } from './decision.js';
import { Encoder } from './encoder.js';
import { decide } from './gate/gate.js';
import { whyIneligible } from './language/reading.js';
import { Monitor } from './monitor.js';
import type { SemanticFallback, SemanticSettings } from './options.js';
import { type Cached, Questions } from './questions.js';
import type { Neighbour } from './search/partition.js';
import type { Vector } from './search/vector.js';

type Chosen = Neighbour<Cached>;
type Answer = Detailed<unknown> & { readonly semantic: SemanticDecision };
type Miss = Extract<SemanticDecision, { outcome: 'miss' }>;

const UNUSED: SemanticDecision = Object.freeze({ outcome: 'unused' });
/** A read waits this long for its vector, or half its own timeout if that is less. */
const EMBEDDING_WAIT_MS = 2000;
const MOST_CHECKS_AT_ONCE = 32;
const JUDGE_WAIT_MS = 60_000;

const miss = (reason: SemanticMissReason): Miss => ({ outcome: 'miss', reason });
const withoutLoad = (options: GetOptions): GetOptions => ({ ...options, [INTERNAL]: { load: false } }) as GetOptions;

/** The read of a semantic definition: its own entry, then a neighbour's if the gate allows, then a load. */
export class Reuse {
  readonly questions: Questions;
  fallback: SemanticFallback | undefined;
  private readonly encoder: Encoder | undefined;
  private monitor: Monitor;
  private readonly checks = new Set<Promise<void>>();
  private readonly counts = { hits: 0, misses: 0, checked: 0, falseHits: 0 };
  private readonly missReasons: Partial<Record<SemanticMissReason, number>> = {};

  constructor(
    private readonly exact: Definition<Args, unknown>,
    private readonly handle: DefinitionHandle,
    private readonly settings: SemanticSettings,
  ) {
    const { embedder, calibration } = settings;
    const onChanged = (): void => this.fallBack('embedder-changed');
    if (embedder !== 'lexical')
      this.encoder = new Encoder(embedder, calibration.embedder, handle.cache.clock, onChanged);
    this.questions = new Questions(handle, settings, this.encoder);
    this.monitor = new Monitor(calibration.budget);
  }

  /** A question whose own entry has expired or was invalidated is loaded again, not handed a neighbour's. */
  hasOwnAnswer(parts: Parts): boolean {
    return this.handle.knows(parts);
  }

  async read(given: Args, options: GetOptions = {}): Promise<Answer> {
    checkGetOptions(options);
    const { schema } = this.handle.contract;
    const { clock } = this.handle.cache;
    const load = async (semantic: SemanticDecision, timely = options): Promise<Answer> => {
      if (semantic.outcome === 'miss') {
        this.counts.misses++;
        this.missReasons[semantic.reason] = (this.missReasons[semantic.reason] ?? 0) + 1;
      }
      return Object.assign(await this.exact.getDetailed(own, timely), { semantic });
    };
    const parts = schema.read(given);
    // The caller may reuse its object while this read waits.
    const own = { ...given };
    if (this.hasOwnAnswer(parts) || options.bypass) return load(UNUSED);
    if (this.fallback !== undefined) return load(miss(this.fallback));

    const deadline = options.timeout === undefined ? undefined : clock.now() + timeoutMs(options.timeout);
    const remaining = (): GetOptions =>
      deadline === undefined ? options : { ...options, timeout: Math.max(0, deadline - clock.now()) };
    const stored = await this.exact.getDetailed(own, withoutLoad(options));
    if (stored.outcome === 'bypass') return load(UNUSED, remaining());
    if (stored.outcome !== 'miss') return Object.assign(stored, { semantic: UNUSED });

    const args = schema.args(parts);
    const text = args[this.settings.field];
    const ineligible = typeof text === 'string' ? whyIneligible(text) : 'no-words';
    if (typeof text !== 'string' || ineligible !== undefined) return load(miss(ineligible ?? 'no-words'), remaining());
    const revisions = stored.revisions && canonical(stored.revisions.current, Number.POSITIVE_INFINITY);
    const key = this.questions.keyOf(args, revisions);
    const mayHaveNeighbours = this.questions.partition(key) !== undefined || this.questions.embedding !== undefined;
    if (!mayHaveNeighbours) return load(miss('no-neighbour'), remaining());

    const pending = this.questions.borrow(text);
    try {
      const vector = await this.waitFor(pending, remaining());
      const neighbour = 'outcome' in vector ? vector : this.choose(key, { text, vector });
      const answer = 'outcome' in neighbour ? neighbour : await this.serve(neighbour, args, remaining());
      if (!('semantic' in answer)) return await load(answer, remaining());
      this.counts.hits++;
      if (clock.random() < this.settings.sample) this.check(own, answer.value, options.context);
      return answer;
    } finally {
      this.questions.giveBack(text);
    }
  }

  resume(): void {
    this.fallback = undefined;
    this.monitor = new Monitor(this.settings.calibration.budget);
  }

  async settled(): Promise<void> {
    while (this.checks.size > 0 || this.questions.embedding)
      await Promise.all([...this.checks, this.questions.embedding]);
  }

  stats(): SemanticStats {
    const { hits, misses, checked, falseHits } = this.counts;
    return {
      ...this.counts,
      missReasons: { ...this.missReasons },
      coverage: hits / Math.max(1, hits + misses),
      falseHitRate: falseHits / Math.max(1, checked),
      embedderErrors: this.encoder?.errors ?? 0,
      indexed: this.questions.size,
      fallback: this.fallback,
    };
  }

  private async waitFor(pending: Promise<Vector>, { signal, timeout }: GetOptions): Promise<Vector | Miss> {
    if (this.encoder === undefined) return pending;
    const deadline = this.deadline(Math.min(EMBEDDING_WAIT_MS, Number(timeout ?? Infinity) / 2), signal);
    try {
      return await deadline.race(pending);
    } catch (error) {
      return { ...miss(this.fallback ?? 'embedder-failed'), error };
    } finally {
      deadline.dispose();
    }
  }

  private deadline(ms: number, signal: AbortSignal | undefined): Deadline {
    const { cache, contract } = this.handle;
    const overdue = () => new SafehitError('SAFEHIT_TIMEOUT', `${contract.schema.name}: no answer within ${ms} ms.`);
    return new Deadline(cache.clock, ms, overdue, signal);
  }

  private choose(key: string, question: { text: string; vector: Vector }): Chosen | Miss {
    const partition = this.questions.partition(key);
    if (partition === undefined) return miss('no-neighbour');
    const outdated: Cached[] = [];
    let seen = 0;
    const chosen = decide(this.settings.calibration.tiers, partition, question, (member) => {
      const isCurrent = this.questions.isCurrent(member);
      seen++;
      if (!isCurrent) outdated.push(member);
      return isCurrent;
    });
    for (const member of outdated) this.questions.remove(member);
    if (typeof chosen === 'string') return miss(chosen);
    // The tier was picked for a fuller partition than this one has turned out to be.
    const wasTooFull = 2 * outdated.length > seen && this.settings.calibration.tiers[0].fromRepeats > 0;
    return wasTooFull ? miss('too-few-entries') : chosen;
  }

  /** The engine checks the neighbour's entry as it would for its own question. The value must also suit this one. */
  private async serve({ member, similarity }: Chosen, args: Args, options: GetOptions): Promise<Answer | Miss> {
    const { schema, authorize, validate } = this.handle.contract;
    const neighbour = schema.args(member.parts);
    const deadline = this.deadline(Number(options.timeout ?? this.handle.contract.loadTimeout), options.signal);
    try {
      const read = await this.exact.getDetailed(neighbour, withoutLoad(options));
      const { value } = read;
      const isFresh = read.outcome === 'fresh' && read.reason === 'within-ttl' && read.kind === 'value';
      const suits =
        isFresh &&
        validate?.(value as object, args) !== false &&
        (authorize === undefined ||
          (await deadline.race(Promise.resolve(authorize(args, value, options.context)))) === true);
      if (this.fallback !== undefined) return miss(this.fallback);
      // A reload may have replaced the answer that the gate chose, or the revisions that it was chosen under.
      if (!suits || !this.questions.has(member)) return miss('neighbour-refused');
      return Object.assign(read, {
        semantic: { outcome: 'hit', similarity, keyHash: this.exact.keyHash(neighbour) } as const,
      });
    } catch (error) {
      return { ...miss('neighbour-refused'), error };
    } finally {
      deadline.dispose();
    }
  }

  /** Loads the question after all. That also stores its own answer, so a false hit is not repeated for it. */
  private check(args: Args, served: unknown, context: unknown): void {
    if (this.checks.size >= MOST_CHECKS_AT_ONCE) return;
    const { monitor } = this;
    const judge = async (fresh: unknown): Promise<void> => {
      const verdict = await this.verdictOn({ args, served, fresh });
      this.counts.checked++;
      if (verdict !== true) this.counts.falseHits++;
      if (monitor.record(verdict !== true) && monitor === this.monitor) this.fallBack('over-budget');
    };
    const done: Promise<void> = this.exact
      .get(args, { context })
      .then(judge)
      .catch(() => undefined)
      .then(() => void this.checks.delete(done));
    this.checks.add(done);
  }

  /** A judge that always throws or hangs must not leave the budget unwatched, so either counts as a no. */
  private verdictOn(check: { args: Args; served: unknown; fresh: unknown }): Promise<unknown> {
    const deadline = new Deadline(this.handle.cache.clock, JUDGE_WAIT_MS, ignore, undefined, 'background');
    return deadline.within((async () => this.settings.judge?.(check))()).catch(() => false);
  }

  private fallBack(reason: SemanticFallback): void {
    if (reason === 'embedder-changed') this.questions.clear();
    if (this.fallback !== undefined) return;
    this.fallback = reason;
    const message = `${this.handle.contract.schema.name}: semantic reuse is off (${reason}); questions are matched exactly.`;
    const { onFallback = () => process.emitWarning(message, { code: 'SAFEHIT_SEMANTIC_FALLBACK' }) } = this.settings;
    void (async () => onFallback(reason))().catch(() => undefined);
  }
}
