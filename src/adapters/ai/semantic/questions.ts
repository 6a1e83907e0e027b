import { createHash } from 'node:crypto';
import { inspect } from 'node:util';
import { type Args, canonical, type DefinitionHandle, type Entry, type Parts, toPart } from '../../../core/port.js';
import { EMBED_BATCH } from './embedder.js';
import type { Encoder } from './encoder.js';
import { whyIneligible } from './language/reading.js';
import { embedLexically } from './lexical.js';
import type { SemanticSettings } from './options.js';
import { type GraphFactory, loadGraphs } from './search/graph.js';
import { type Member, Partition } from './search/partition.js';
import type { Vector } from './search/vector.js';

/** A question whose answer is in this process's memory. */
export interface Cached extends Member {
  readonly parts: Parts;
  readonly partitionKey: string;
}

interface Loan {
  readonly promise: Promise<Vector>;
  vector?: Vector;
  readers: number;
}

const IN_FULL = { depth: null, maxArrayLength: null, maxStringLength: null, sorted: true, customInspect: false };

/** The vectors of one definition's cached questions. It follows the engine's memory, so it has the same bounds. */
export class Questions {
  private readonly partitions = new Map<string, Partition<Cached>>();
  /** By identity, as is `unembedded`. */
  private readonly members = new Map<string, Cached>();
  private readonly unembedded = new Map<string, Omit<Cached, 'vector'>>();
  /** By text: the vectors that reads under way asked for, so that storing their answers takes no second call. */
  private readonly lent = new Map<string, Loan>();
  private graphs: GraphFactory | undefined;
  private graphsAskedFor = false;
  /** Set while stored questions are being embedded. */
  embedding: Promise<void> | undefined;

  constructor(
    private readonly handle: DefinitionHandle,
    private readonly settings: SemanticSettings,
    /** `undefined` for the built-in embedder, which needs no waiting. */
    private readonly encoder: Encoder | undefined,
  ) {}

  get size(): number {
    return this.members.size;
  }

  /** Equal exactly when all but the question is: scope, other key fields, revisions, and the tags that these give. */
  keyOf(args: Args, revisions: string | undefined): string {
    const tags = this.handle.contract.tags?.(args) ?? [];
    const others = this.partsOf({ ...args, [this.settings.field]: undefined });
    return canonical([others, revisions, tags], Number.POSITIVE_INFINITY);
  }

  partition(key: string): Partition<Cached> | undefined {
    return this.partitions.get(key);
  }

  has(member: Cached): boolean {
    return this.partitions.get(member.partitionKey)?.has(member) === true;
  }

  /** Whether its entry is fresh and no invalidation covers it. Serving it takes the engine's whole guard. */
  isCurrent({ parts }: Cached): boolean {
    return this.handle.isFresh(parts);
  }

  /** A question's vector, shared between the reads that ask it. Each must call `giveBack`. */
  borrow(text: string): Promise<Vector> {
    let loan = this.lent.get(text);
    if (loan === undefined) {
      const encoded = this.encoder?.encode([text]) ?? Promise.resolve([embedLexically(text)]);
      const keep = ([vector]: Vector[]): Vector => {
        made.vector = vector;
        return vector;
      };
      const made: Loan = { readers: 0, promise: encoded.then(keep) };
      loan = made;
      this.lent.set(text, loan);
    }
    loan.readers++;
    return loan.promise;
  }

  giveBack(text: string): void {
    const loan = this.lent.get(text);
    if (loan !== undefined && --loan.readers === 0) this.lent.delete(text);
  }

  /** The engine stored an entry. It must not throw. */
  store(args: Args, entry: Readonly<Entry>): void {
    const { schema } = this.handle.contract;
    const parts = this.partsOf(args);
    const identity = schema.identity(parts);
    const text = args[this.settings.field];
    const known = this.members.get(identity)?.vector;
    this.forget(identity);
    if (entry.kind !== 'value' || typeof text !== 'string' || whyIneligible(text) !== undefined) return;
    try {
      // A neighbour is read by its arguments, so `normalize` must leave them as they are.
      if (schema.identity(schema.read(args)) !== identity) return;
      const question = { text, parts, answer: this.answerOf(entry), partitionKey: this.keyOf(args, entry.revisions) };
      const vector = known ?? this.lent.get(text)?.vector ?? (this.encoder ? undefined : embedLexically(text));
      if (vector !== undefined) this.add(identity, question, vector);
      else {
        this.unembedded.set(identity, question);
        this.embedding ??= this.embedStored();
      }
    } catch {
      // One of the user's callbacks threw. The entry is still served exactly.
    }
  }

  drop(args: Args): void {
    this.forget(this.handle.contract.schema.identity(this.partsOf(args)));
  }

  remove({ parts }: Cached): void {
    this.forget(this.handle.contract.schema.identity(parts));
  }

  clear(): void {
    for (const map of [this.partitions, this.members, this.unembedded]) map.clear();
  }

  private partsOf(args: Args): Parts {
    return this.handle.contract.schema.fields.map(({ name }) => toPart(args[name]));
  }

  private answerOf(entry: Readonly<Entry>): string {
    const { answerKey } = this.settings;
    // The stored form, because a registered class may keep its state where `inspect` cannot see it.
    const key = answerKey === undefined ? entry.value : answerKey(this.handle.handOut(entry) as object);
    // A missing key must not make all such answers agree.
    if (key === undefined || key === null) throw new TypeError('answerKey returned nothing');
    return createHash('sha256').update(inspect(key, IN_FULL)).digest('base64');
  }

  private add(identity: string, { text, parts, answer, partitionKey }: Omit<Cached, 'vector'>, vector: Vector): void {
    const member: Cached = { text, vector, answer, parts, partitionKey };
    const partition = this.partitions.get(partitionKey) ?? new Partition(() => this.graphsOnceLoaded());
    this.partitions.set(partitionKey, partition);
    this.members.set(identity, member);
    partition.add(member);
  }

  private forget(identity: string): void {
    this.unembedded.delete(identity);
    const member = this.members.get(identity);
    if (member === undefined) return;
    this.members.delete(identity);
    const partition = this.partitions.get(member.partitionKey) as Partition<Cached>;
    partition.remove(member);
    if (partition.size === 0) this.partitions.delete(member.partitionKey);
  }

  private async embedStored(): Promise<void> {
    // Leaves the engine's stack. What is stored while one call is under way shares the next.
    await undefined;
    do {
      const batch: [string, Omit<Cached, 'vector'>][] = [];
      for (const waiting of this.unembedded) if (batch.push(waiting) === EMBED_BATCH) break;
      if (batch.length === 0 || !this.handle.cache.isOpen) break;
      const vectors = await this.encoder?.encode(batch.map(([, { text }]) => text)).catch(() => undefined);
      for (const [at, [identity, question]] of batch.entries()) {
        // It may have been dropped or replaced meanwhile.
        if (this.unembedded.get(identity) !== question) continue;
        this.unembedded.delete(identity);
        if (vectors !== undefined) this.add(identity, question, vectors[at]);
      }
    } while (this.unembedded.size > 0);
    this.embedding = undefined;
  }

  private graphsOnceLoaded(): GraphFactory | undefined {
    if (this.graphsAskedFor) return this.graphs;
    this.graphsAskedFor = true;
    void loadGraphs().then((graphs) => {
      this.graphs = graphs;
      const advice = `${this.handle.contract.schema.name}: a partition has grown too large to scan quickly. Install usearch to index it.`;
      if (graphs === undefined) process.emitWarning(advice, { code: 'SAFEHIT_SLOW_SCAN' });
    });
    return undefined;
  }
}
