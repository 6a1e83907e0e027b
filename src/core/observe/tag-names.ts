import type { TagId } from '../model/tags.js';

const PER_GENERATION = 8192;

/** Texts for a tag's hash, or for those of a nested read that has this resource tag. */
type Source = string | (() => readonly string[]);

/** Entries hold only hashes. This remembers what the latest added and inherited ones stand for, for `explain`. */
export class TagNames {
  private young = new Map<TagId, Source>();
  private old = new Map<TagId, Source>();

  remember(id: TagId, source: Source): void {
    if (this.young.size >= PER_GENERATION) [this.old, this.young] = [this.young, new Map()];
    this.young.set(id, source);
  }

  /** `known`, and then each of `ids` that is not among them. */
  spell(known: readonly string[], ids: readonly TagId[], tagId: (text: string) => TagId): string[] {
    const sources = ids.flatMap((id) => this.young.get(id) ?? this.old.get(id) ?? []);
    const texts = [...known, ...sources.flatMap((source) => (typeof source === 'string' ? source : source()))];
    const byId = new Map(texts.map((text) => [tagId(text), text]));
    return [...new Set([...known, ...ids.map((id) => byId.get(id) ?? `#${id.toString(16)}`)])];
  }
}
