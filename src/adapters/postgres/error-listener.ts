/** Hears of failures in background work, which goes on regardless. */
export type ErrorListener = (error: unknown) => void;

/** Makes a listener safe to call from a loop that must not end. Without one, failures become process warnings. */
export function reporterFor(listener: ErrorListener | undefined): ErrorListener {
  const warn: ErrorListener = (error) => process.emitWarning(error instanceof Error ? error : String(error));
  if (listener === undefined) return warn;
  return (error) => void (async () => listener(error))().catch(warn);
}
