/** A step that is usually synchronous. A read with nothing to wait for then makes no promise and takes no tick. */
export type Maybe<T> = T | Promise<T>;

/** The continuation keeps the caller's AsyncLocalStorage context, as after an `await`. */
export function andThen<T, U>(step: Maybe<T>, next: (value: T) => Maybe<U>): Maybe<U> {
  return step instanceof Promise ? step.then(next) : next(step);
}

/** Makes any thenable that a user's callback returned, such as an ORM's query, a real promise. */
export function toMaybe<T>(result: T | PromiseLike<T>): Maybe<T> {
  return typeof (result as PromiseLike<T> | undefined)?.then === 'function' ? Promise.resolve(result) : (result as T);
}

export function ignore(): void {}
