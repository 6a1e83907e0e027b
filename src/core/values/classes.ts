import { isDeepStrictEqual } from 'node:util';
import { checkOptionNames, checkType } from '../model/check.js';
import { invalidOption } from '../model/units.js';
import { kindOf } from './kinds.js';
import { Refusal } from './refusal.js';
import { copyRecord } from './shallow.js';

/**
 * A class whose instances may appear in values, at any depth. A subclass needs its own registration.
 *
 * @example
 * createCache({
 *   classes: [{ name: 'Decimal', type: Decimal, encode: String, decode: (text: string) => new Decimal(text) }],
 * });
 */
export interface ValueClass<T extends object = object, Data = unknown> {
  /** Stored with the value, so it must stay the same across deploys. */
  readonly name: string;
  readonly type: abstract new (...args: never[]) => T;
  /** The instance's whole state, as anything that a value may hold. */
  encode(instance: T): Data;
  /** Must return a new instance each time. */
  decode(data: Data): T;
  /**
   * For a class that never writes to its instances: callers share one frozen instance, instead of each getting one
   * from `decode`. It has no effect where state is hidden, as in private fields. The default is `true` for
   * decimal.js, which is also Prisma's `Decimal`, and otherwise `false`.
   */
  readonly freeze?: boolean;
}

export class RegisteredClass {
  readonly name: string;
  readonly prototype: object;
  /** `undefined` until an instance has shown whether the class hides state. */
  private freezable: boolean | undefined;

  constructor(private readonly options: ValueClass) {
    this.name = options.name;
    this.prototype = options.type.prototype;
    const isDecimal = Object.getOwnPropertyDescriptor(this.prototype, Symbol.toStringTag)?.value === 'Decimal';
    this.freezable = (options.freeze ?? isDecimal) ? undefined : false;
  }

  encode(instance: object): unknown {
    try {
      return this.options.encode(instance);
    } catch {
      throw new Refusal(`holds an instance of the class ${this.name} for which encode threw`);
    }
  }

  decode(data: unknown): object {
    let instance: unknown;
    try {
      instance = this.options.decode(data);
    } catch {
      throw new Refusal(`holds an instance of the class ${this.name} for which decode threw`);
    }
    if (Object.getPrototypeOf(Object(instance)) === this.prototype) return instance as object;
    throw new Refusal(`holds an instance of the class ${this.name} for which decode returned another type`);
  }

  /** Whether a frozen copy of an instance's properties can stand for it: it can if it encodes the same. */
  canFreeze(instance: object): boolean {
    if (this.freezable === undefined) {
      const data = this.encode(instance);
      try {
        const lookalike = Object.freeze(copyRecord(instance, this.prototype));
        const hasClosures = Object.entries(lookalike).some(
          ([key, member]) => typeof member === 'function' && key !== 'constructor',
        );
        this.freezable = !hasClosures && isDeepStrictEqual(this.encode(lookalike), data);
      } catch {
        this.freezable = false;
      }
    }
    return this.freezable;
  }
}

function checkClass(options: ValueClass, where: string): void {
  checkOptionNames(options, ['name', 'type', 'encode', 'decode', 'freeze'], where);
  const { name, type } = options;
  if (typeof name !== 'string' || name === '') throw invalidOption(`${where}.name`, 'a string that is not empty');
  if (typeof type !== 'function' || !type.prototype) throw invalidOption(`${where}.type`, 'a class');
  if (kindOf(type.prototype) !== 'other') {
    throw invalidOption(`${where}.type`, `another class than ${type.name}, which needs no registration`);
  }
  for (const method of ['encode', 'decode'] as const) {
    if (typeof options[method] !== 'function') throw invalidOption(`${where}.${method}`, 'a function');
  }
  checkType(options.freeze, 'boolean', `${where}.freeze`);
}

/** One cache's classes. */
export class ClassRegistry {
  private readonly byName = new Map<string, RegisteredClass>();
  private readonly byPrototype = new Map<object, RegisteredClass>();

  constructor(classes: readonly ValueClass[]) {
    if (!Array.isArray(classes)) throw invalidOption('createCache: classes', 'an array');
    for (const [index, options] of classes.entries()) {
      const where = `createCache: classes[${index}]`;
      checkClass(options, where);
      const registered = new RegisteredClass(options);
      if (this.byName.has(registered.name)) throw invalidOption(`${where}.name`, 'unique');
      if (this.byPrototype.has(registered.prototype)) throw invalidOption(`${where}.type`, 'registered only once');
      this.byName.set(registered.name, registered);
      this.byPrototype.set(registered.prototype, registered);
    }
  }

  named(name: string): RegisteredClass {
    const registered = this.byName.get(name);
    if (registered !== undefined) return registered;
    throw new Refusal(`holds an instance of the class ${name.slice(0, 80)}, which this process has not registered`);
  }

  of(instance: object): RegisteredClass {
    const prototype = Object.getPrototypeOf(instance);
    const registered = this.byPrototype.get(prototype);
    if (registered !== undefined) return registered;
    const type: unknown = Object.hasOwn(instance, 'constructor') ? instance.constructor : prototype.constructor;
    const name = typeof type === 'function' && type.prototype === prototype && type.name;
    throw new Refusal(
      `is an instance of ${name || 'an unnamed class'}, which is not registered: ` +
        'add it to the classes of createCache, or return plain data',
    );
  }
}
