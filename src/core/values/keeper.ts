import type { ClassRegistry } from './classes.js';
import { Encoded } from './hand-out.js';
import * as heap from './heap.js';
import { type Bytes, kindOf } from './kinds.js';
import { lockDate, lockMap, lockSet } from './read-only.js';
import { below, propertyStep, Refusal } from './refusal.js';
import { Seen } from './seen.js';
import { copyBytes, copyRecord, copySparse, isDense, type Members } from './shallow.js';

/** The most objects that may lie one inside another. */
export const MAX_DEPTH = 256;

/**
 * One pass over one value, which copies, weighs and freezes it.
 *
 * An object is frozen only if nothing below it stays mutable. What stays mutable (bytes, encoded instances, members
 * of a cycle, and the objects that lead to those) is what `handOut` copies for each caller.
 */
export class Keeper {
  bytes = 0;
  /** Rises with each reference to a mutable object. If it rose while an object was walked, that one is mutable too. */
  mutables = 0;
  hasEncoded = false;
  private readonly seen = new Seen();
  /** The instances of registered classes that the walk is inside. */
  private instances = 0;
  /** Whether the walk has met an object again from inside that object. */
  private cyclic = false;
  /** By depth, the objects that the walk is inside, except for the root, which it is always inside. */
  private ancestors: object[] | undefined = undefined;
  private root: object | undefined = undefined;

  /** With `parsed`, the value is a tree of JSON's types that nobody else holds, and is frozen in place. */
  constructor(
    private readonly registry: ClassRegistry,
    private freezing: boolean,
    private readonly parsed: boolean,
  ) {}

  keep(source: unknown, depth: number): unknown {
    if (typeof source === 'object') return source === null ? null : this.object(source, depth);
    this.primitive(source);
    return source;
  }

  private primitive(source: unknown): void {
    if (typeof source === 'string') this.bytes += heap.stringBytes(source);
    else if (typeof source === 'number') this.bytes += heap.numberBytes(source);
    else if (typeof source === 'bigint') this.bytes += heap.bigintBytes(source);
    else if (typeof source === 'function' || typeof source === 'symbol') {
      throw new Refusal(`is a ${typeof source}, which cannot be cached`);
    }
  }

  private object(source: object, depth: number): object {
    if (depth >= MAX_DEPTH) throw new Refusal(`is nested more than ${MAX_DEPTH} levels deep`);
    const mutablesBefore = this.mutables;
    if (this.parsed) {
      if (Array.isArray(source)) this.items(source, depth);
      else this.members(source as Members, depth, false);
      return this.seal(source, mutablesBefore);
    }

    const known = this.seen.get(source);
    if (known !== undefined) return this.revisit(source, known, depth);
    this.enter(source, depth);
    const prototype = Object.getPrototypeOf(source);
    switch (kindOf(prototype)) {
      case 'record':
        return this.seal(this.record(source, prototype && Object.prototype, depth), mutablesBefore);
      case 'array':
        return this.seal(this.array(source as unknown[], depth), mutablesBefore);
      case 'date':
        return this.seal(this.date(source as Date), mutablesBefore, lockDate);
      case 'map':
        return this.seal(this.map(source as Map<unknown, unknown>, depth), mutablesBefore, lockMap);
      case 'set':
        return this.seal(this.set(source as Set<unknown>, depth), mutablesBefore, lockSet);
      case 'bytes':
        this.bytes += heap.VIEW_BYTES + (source as Bytes).byteLength;
        this.mutables++;
        return this.remember(source, copyBytes(source as Bytes));
      case 'other':
        return this.seal(this.instance(source, depth), mutablesBefore);
    }
  }

  private seal(copy: object, mutablesBefore: number, lock?: (copy: object) => void): object {
    if (this.freezing && this.mutables === mutablesBefore) {
      lock?.(copy);
      return Object.freeze(copy);
    }
    this.mutables++;
    return copy;
  }

  private remember<T extends object>(source: object, copy: T): T {
    this.seen.add(source, copy);
    return copy;
  }

  private enter(source: object, depth: number): void {
    if (depth === 0) this.root = source;
    else if (this.ancestors === undefined) this.ancestors = [source];
    else this.ancestors[depth - 1] = source;
  }

  private revisit(source: object, copy: object, depth: number): object {
    if (!Object.isExtensible(copy)) return copy;
    this.mutables++;
    this.cyclic ||= source === this.root || (depth > 1 && this.ancestors?.lastIndexOf(source, depth - 2) !== -1);
    // `decode` needs its data complete, and data that leads back to the instance never is.
    if (this.cyclic && this.instances > 0) throw new Refusal('links an instance of a registered class to a cycle');
    return copy;
  }

  private record(source: object, prototype: object | null, depth: number): object {
    const copy = this.remember(source, copyRecord(source, prototype));
    if (Object.getOwnPropertySymbols(copy).length > 0)
      throw new Refusal('has a symbol as a key, which cannot be cached');
    this.members(copy, depth, prototype !== Object.prototype && prototype !== null);
    return copy;
  }

  /** Replaces each member of `copy`, which is still the source's own, with its kept form. */
  private members(copy: Members, depth: number, isInstance: boolean): void {
    // Two quick calls, where `for in` would also list what an instance inherits.
    const keys = Object.keys(copy);
    const members = Object.values(copy);
    let keyBytes = 0;
    let index = 0;
    try {
      for (; index < keys.length; index++) {
        const key = keys[index];
        const member = members[index];
        keyBytes += heap.keyBytes(key);
        if (typeof member !== 'object') {
          // decimal.js gives each instance its own `constructor`.
          if (!isInstance || key !== 'constructor') this.primitive(member);
        } else if (member !== null) {
          const kept = this.object(member, depth + 1);
          if (kept !== member) copy[key] = kept;
        }
      }
    } catch (error) {
      throw below(propertyStep(keys[index]), error);
    }
    this.bytes += heap.recordBytes(keys.length, keyBytes, this.parsed);
  }

  private array(source: unknown[], depth: number): object {
    if (isDense(source)) {
      const copy = this.remember(source, Array.prototype.slice.call(source));
      this.items(copy, depth);
      return copy;
    }
    const copy = this.remember(source, copySparse(source));
    this.members(copy, depth, false);
    return copy;
  }

  private items(copy: unknown[], depth: number): void {
    let index = 0;
    try {
      for (; index < copy.length; index++) {
        const item = copy[index];
        if (typeof item !== 'object') this.primitive(item);
        else if (item !== null) copy[index] = this.object(item, depth + 1);
      }
    } catch (error) {
      throw below(`[${index}]`, error);
    }
    this.bytes += heap.arrayBytes(copy.length);
  }

  private date(source: Date): object {
    refuseProperties(source);
    this.bytes += heap.DATE_BYTES;
    return this.remember(source, new Date(source.getTime()));
  }

  private map(source: Map<unknown, unknown>, depth: number): object {
    refuseProperties(source);
    const copy = this.remember(source, new Map());
    let side = 'keys';
    try {
      for (const [key, member] of source) {
        side = 'keys';
        const keptKey = this.keep(key, depth + 1);
        side = 'values';
        copy.set(keptKey, this.keep(member, depth + 1));
      }
    } catch (error) {
      throw below(`.${side}()[${copy.size}]`, error);
    }
    this.bytes += heap.mapBytes(copy.size);
    return copy;
  }

  private set(source: Set<unknown>, depth: number): object {
    refuseProperties(source);
    const copy = this.remember(source, new Set());
    try {
      for (const member of source) copy.add(this.keep(member, depth + 1));
    } catch (error) {
      throw below(`.values()[${copy.size}]`, error);
    }
    this.bytes += heap.setBytes(copy.size);
    return copy;
  }

  private instance(source: object, depth: number): object {
    const type = this.registry.of(source);
    this.instances++;
    const { freezing } = this;
    let copy: object;
    if (freezing && type.canFreeze(source)) {
      copy = this.record(source, type.prototype, depth);
    } else {
      const encoded = this.remember(source, new Encoded(type));
      // The instance may hold on to its data and change it.
      this.freezing = false;
      encoded.data = this.keep(type.encode(source), depth + 1);
      this.freezing = freezing;
      this.bytes += heap.recordBytes(2, 0, true);
      this.mutables++;
      this.hasEncoded = true;
      copy = encoded;
    }
    this.instances--;
    return copy;
  }
}

function refuseProperties(source: Date | Map<unknown, unknown> | Set<unknown>): void {
  if (Object.keys(source).length > 0)
    throw new Refusal('is a Date, Map or Set with added properties, which would be lost');
}
