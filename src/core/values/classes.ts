import { isDeepStrictEqual } from 'node:util';
import { checkOptionNames, checkType } from '../model/check.js';
import { invalidOption } from '../model/units.js';
import { type KnownClass, PLATFORM_CLASSES, recognise } from './drivers.js';
import { copyWhole, kindOf } from './objects.js';
import { Refusal } from './refusal.js';

/**
 * A class whose instances may appear in values, at any depth. A subclass needs its own registration. `URL`, `RegExp`
 * and the classes of common database drivers need none.
 *
 * @example
 * createCache({
 *   classes: [{ name: 'Money', type: Money, encode: (money) => money.cents, decode: (cents) => new Money(cents) }],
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
  /** Another class in this process has the same name, so the name cannot tell a reader which is meant. */
  ambiguous = false;
  /** `undefined` until an instance has shown whether the class hides state. */
  private freezable: boolean | undefined;

  constructor(private readonly options: KnownClass) {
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

  /** The object whose properties a shared instance is given. */
  properties(instance: object): object {
    return this.options.properties?.(instance) ?? instance;
  }

  /** Whether `encode` would overlook a property that was added to this instance. */
  isExtended(instance: object): boolean {
    const { ownNames } = this.options;
    return ownNames !== undefined && Object.getOwnPropertyNames(instance).length > ownNames;
  }

  /** Whether a frozen copy of an instance's properties can stand for it: it can if it encodes the same. */
  canFreeze(instance: object): boolean {
    if (this.freezable === undefined) {
      const data = this.encode(instance);
      try {
        const lookalike = Object.freeze(copyWhole(this.properties(instance), this.prototype));
        const isData = Reflect.ownKeys(lookalike).every(
          (key) => key === 'constructor' || (typeof key === 'string' && typeof lookalike[key] !== 'function'),
        );
        this.freezable = isData && isDeepStrictEqual(this.encode(lookalike), data);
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

/** One cache's classes: those that it was given, and those of drivers that it has met in a loaded value. */
export class ClassRegistry {
  private readonly byName = new Map<string, RegisteredClass>();
  private readonly byPrototype = new Map<object, RegisteredClass>();
  private readonly learnt = new WeakMap<object, RegisteredClass>();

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
    for (const known of PLATFORM_CLASSES) this.learn(known);
  }

  named(name: string): RegisteredClass {
    const registered = this.byName.get(name);
    if (registered !== undefined && !registered.ambiguous) return registered;
    throw new Refusal(`holds an instance of the class ${name.slice(0, 80)}, which this process has not registered`);
  }

  of(instance: object): RegisteredClass {
    const prototype = Object.getPrototypeOf(instance);
    const registered = this.byPrototype.get(prototype);
    if (registered !== undefined) return registered;
    // By constructor, since the clones of decimal.js, each with its own precision, share one prototype.
    const type: unknown = Object.hasOwn(instance, 'constructor') ? instance.constructor : prototype.constructor;
    if (typeof type !== 'function' || type.prototype !== prototype) {
      throw new Refusal('is an instance of an unnamed class: return plain data, such as { ...instance }');
    }
    const known = this.learnt.get(type) ?? this.learn(recognise(instance, type as KnownClass['type']));
    if (known?.isExtended(instance)) throw new Refusal(`is a ${type.name} with added properties, which would be lost`);
    if (known !== undefined) return known;
    const name = type.name || 'an unnamed class';
    throw new Refusal(
      `is an instance of ${name}, which is not registered: return plain data, or register it with ` +
        `createCache({ classes: [{ name, type: ${type.name || 'TheClass'}, encode, decode }] }), ` +
        "or give the definition values: 'reference' if no caller changes it",
    );
  }

  private learn(known: KnownClass | undefined): RegisteredClass | undefined {
    if (known === undefined) return undefined;
    const learnt = new RegisteredClass(known);
    const namesake = this.byName.get(known.name);
    if (namesake === undefined) this.byName.set(known.name, learnt);
    else namesake.ambiguous = learnt.ambiguous = true;
    this.learnt.set(known.type, learnt);
    return learnt;
  }
}
