import type { RegisteredClass } from './classes.js';
import { type Bytes, kindOf } from './kinds.js';
import { Seen } from './seen.js';
import { copyBytes, copyRecord, copySparse, isDense, type Members } from './shallow.js';

/** In a template, stands for an instance that is decoded anew for each caller. */
export class Encoded {
  data: unknown = undefined;

  constructor(readonly type: RegisteredClass) {}
}

/** In a kept value, an object is frozen exactly when it and all below it are safe to share. */
function isMutable(member: unknown): member is object {
  return typeof member === 'object' && member !== null && Object.isExtensible(member);
}

/** Copies the mutable parts of a template, and shares the rest. */
export function handOut(template: unknown): unknown {
  return isMutable(template) ? copyObject(template, new Seen()) : template;
}

function copyMember(member: unknown, seen: Seen): unknown {
  return isMutable(member) ? (seen.get(member) ?? copyObject(member, seen)) : member;
}

function remember<T extends object>(template: object, copy: T, seen: Seen): T {
  seen.add(template, copy);
  return copy;
}

function copyMembers(copy: Members, seen: Seen): object {
  for (const key of Object.keys(copy)) {
    const member = copy[key];
    if (isMutable(member)) copy[key] = seen.get(member) ?? copyObject(member, seen);
  }
  return copy;
}

function copyArray(template: unknown[], seen: Seen): object {
  if (!isDense(template)) return copyMembers(remember(template, copySparse(template), seen), seen);
  const copy = remember(template, template.slice(), seen);
  for (let index = 0; index < copy.length; index++) copy[index] = copyMember(copy[index], seen);
  return copy;
}

function copyObject(template: object, seen: Seen): object {
  if (template instanceof Encoded) {
    return remember(template, template.type.decode(copyMember(template.data, seen)), seen);
  }
  const prototype = Object.getPrototypeOf(template);
  switch (kindOf(prototype)) {
    case 'array':
      return copyArray(template as unknown[], seen);
    case 'date':
      return remember(template, new Date((template as Date).getTime()), seen);
    case 'bytes':
      return remember(template, copyBytes(template as Bytes), seen);
    case 'map': {
      const copy = remember(template, new Map(), seen);
      for (const [key, member] of template as Map<unknown, unknown>) {
        copy.set(copyMember(key, seen), copyMember(member, seen));
      }
      return copy;
    }
    case 'set': {
      const copy = remember(template, new Set(), seen);
      for (const member of template as Set<unknown>) copy.add(copyMember(member, seen));
      return copy;
    }
    default:
      return copyMembers(remember(template, copyRecord(template, prototype), seen), seen);
  }
}
