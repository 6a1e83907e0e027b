import type { GraphFactory } from './graph.js';
import { Postings } from './postings.js';
import { cosines, highest, type Shortlist, type Vector } from './vector.js';

/** A cached question. */
export interface Member {
  readonly text: string;
  readonly vector: Vector;
  /** Equal for two members exactly when they have the same answer. */
  readonly answer: string;
}

export interface Neighbour<M extends Member = Member> {
  readonly member: M;
  readonly similarity: number;
}

/** A scan is as quick as an index up to this many sparse vectors, or this many numbers in dense ones. */
const MOST_SPARSE_SCANNED = 256;
const MOST_DENSE_SCANNED = 1_000_000;
const SHORTLIST = 64;
/** How many members one call may index, so that starting on a full partition never stalls the event loop. */
const CATCH_UP = 8;

/** The questions whose answers may stand in for each other: one scope, one set of other key fields, one revision. */
export class Partition<M extends Member = Member> {
  private readonly slots = new Map<M, number>();
  private readonly bySlot: M[] = [];
  private readonly freeSlots: number[] = [];
  private readonly answers = new Map<string, number>();
  /** The members that the shortlist lacks, and that each search therefore scans. */
  private readonly unindexed = new Set<M>();
  private shortlist: Shortlist | undefined;

  constructor(private readonly graphs: () => GraphFactory | undefined) {}

  get size(): number {
    return this.slots.size;
  }

  /** How many members repeat another's answer. Agreement among neighbours means little until this is large. */
  get repeats(): number {
    return this.slots.size - this.answers.size;
  }

  has(member: M): boolean {
    return this.slots.has(member);
  }

  add(member: M): void {
    const slot = this.freeSlots.pop() ?? this.bySlot.length;
    this.slots.set(member, slot);
    this.bySlot[slot] = member;
    this.answers.set(member.answer, (this.answers.get(member.answer) ?? 0) + 1);
    this.unindexed.add(member);
    this.shortlist ??= this.startShortlist(member.vector);
    if (this.shortlist === undefined) return;
    let allowance = CATCH_UP;
    for (const waiting of this.unindexed) {
      if (allowance-- === 0) break;
      this.shortlist.add(this.slots.get(waiting) as number, waiting.vector);
      this.unindexed.delete(waiting);
    }
  }

  remove(member: M): void {
    const slot = this.slots.get(member);
    if (slot === undefined) return;
    this.slots.delete(member);
    delete this.bySlot[slot];
    this.freeSlots.push(slot);
    const sharing = (this.answers.get(member.answer) as number) - 1;
    if (sharing === 0) this.answers.delete(member.answer);
    else this.answers.set(member.answer, sharing);
    if (!this.unindexed.delete(member)) this.shortlist?.remove(slot, member.vector);
  }

  /** Nearest first. */
  nearest(vector: Vector, count: number, isUsable?: (member: M) => boolean): Neighbour<M>[] {
    let members = [...this.unindexed];
    for (const slot of this.shortlist?.find(vector, SHORTLIST) ?? []) members.push(this.bySlot[slot]);
    if (isUsable !== undefined) members = members.filter(isUsable);
    const similarities = cosines(
      vector,
      members.map((member) => member.vector),
    );
    return highest(similarities, count).map((place) => ({ member: members[place], similarity: similarities[place] }));
  }

  private startShortlist({ ids, values }: Vector): Shortlist | undefined {
    if (ids !== undefined) return this.size > MOST_SPARSE_SCANNED ? new Postings() : undefined;
    return this.size * values.length > MOST_DENSE_SCANNED ? this.graphs()?.(values.length) : undefined;
  }
}
