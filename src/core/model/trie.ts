import type { Part, Parts } from './part.js';

/** Nothing, a lone leaf, or a map by the next part. */
export type Node<Leaf> = undefined | Leaf | Map<Part, Node<Leaf>>;

/**
 * Finds leaves by identity with one `Map` per field, which is quicker than building and hashing a joined key.
 * A leaf that is alone under its prefix sits there directly, so that a field with one value per prefix costs no map.
 * The roots belong to the caller.
 */
export class Trie<Leaf> {
  /** How many maps all the roots hold. */
  branches = 0;

  constructor(
    /** Parts from `first` up to `end` tell leaves apart. */
    private readonly first: number,
    private readonly end: number,
    private readonly partOf: (leaf: Leaf, depth: number) => Part,
  ) {}

  find(root: Node<Leaf>, parts: Parts): Leaf | undefined {
    let node = root;
    let depth = this.first;
    for (; depth < this.end && node instanceof Map; depth++) node = node.get(parts[depth]);
    if (node === undefined) return undefined;
    for (; depth < this.end; depth++) if (this.partOf(node as Leaf, depth) !== parts[depth]) return undefined;
    return node as Leaf;
  }

  /** Adds a leaf for an identity that has none, and returns the new root. */
  add(node: Node<Leaf>, parts: Parts, leaf: Leaf, depth = this.first): Node<Leaf> {
    if (node === undefined) return leaf;
    const branch = node instanceof Map ? node : this.branchFor(node, depth);
    const part = parts[depth];
    return branch.set(part, depth + 1 === this.end ? leaf : this.add(branch.get(part), parts, leaf, depth + 1));
  }

  /** Removes the leaf of an identity that has one, and returns the new root. */
  remove(node: Node<Leaf>, parts: Parts, depth = this.first): Node<Leaf> {
    if (!(node instanceof Map)) return undefined;
    if (depth + 1 < this.end && this.remove(node.get(parts[depth]), parts, depth + 1) !== undefined) return node;
    if (node.size > 1) {
      node.delete(parts[depth]);
      return node;
    }
    this.branches--;
    return undefined;
  }

  private branchFor(leaf: Leaf, depth: number): Map<Part, Node<Leaf>> {
    this.branches++;
    return new Map<Part, Node<Leaf>>().set(this.partOf(leaf, depth), leaf);
  }
}
