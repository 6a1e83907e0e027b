/** Why a value cannot be kept. It is not an `Error`: it never leaves this folder, and a stack would only cost time. */
export class Refusal {
  /** Grows as the walk unwinds, so that a walk that succeeds pays nothing for it. */
  readonly path: string[] = [];

  constructor(readonly problem: string) {}
}

const SHOWN_STEPS = 16;

/** An error from a getter or a class's codec may quote the data, so only its name is reported. */
function toRefusal(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  return new Refusal(`could not be read: ${error instanceof Error ? error.name : 'something'} was thrown`);
}

/** Puts `step`, such as `.name` or `[3]`, in front of the path of whatever went wrong below it. */
export function below(step: string, error: unknown): Refusal {
  const refusal = toRefusal(error);
  refusal.path.unshift(step);
  return refusal;
}

/** A key that does not look like a property's name is likely data, such as an id or an address, and stays out of logs. */
export function propertyStep(key: string | symbol): string {
  return typeof key === 'string' && /^[A-Za-z_$][\w$]{0,39}$/.test(key) ? `.${key}` : '[*]';
}

export function explainRefusal(error: unknown): string {
  const { path, problem } = toRefusal(error);
  return `value${path.slice(0, SHOWN_STEPS).join('')}${path.length > SHOWN_STEPS ? '...' : ''} ${problem}`;
}
