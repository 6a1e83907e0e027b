import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import type { Measure } from './measure.js';

const ROLE = 'SAFEHIT_BENCH_CONTENDER';

/** Whether this process was started to run one contender. */
export const isContender = process.env[ROLE] !== undefined;

/** In a contender's process: sets the contender up, then runs a round per message until the parent leaves. */
export async function serveRounds(measures: readonly Measure[]): Promise<never> {
  const [name, contender] = JSON.parse(process.env[ROLE] as string) as [string, string];
  const measure = measures.find((candidate) => candidate.name === name) as Measure;
  process.on('disconnect', () => process.exit());
  const round = await measure.contenders[contender]();
  for (let answer: number | 'ready' = 'ready'; ; answer = await round()) {
    const asked = once(process, 'message');
    process.send?.(answer);
    await asked;
  }
}

/** The parent's handle on a contender: the benchmark's own script, run again in another process. */
export class ContenderProcess {
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown[]>;

  constructor(
    measure: string,
    readonly name: string,
  ) {
    this.#child = fork(process.argv[1], process.argv.slice(2), {
      execArgv: [...process.execArgv, '--expose-gc'],
      env: { ...process.env, [ROLE]: JSON.stringify([measure, name]) },
    });
    this.#exited = once(this.#child, 'exit');
  }

  async ready(): Promise<void> {
    await this.#answer();
  }

  round(): Promise<number> {
    this.#child.send('round');
    return this.#answer();
  }

  async stop(): Promise<void> {
    if (this.#child.connected) this.#child.disconnect();
    await this.#exited;
  }

  async #answer(): Promise<number> {
    const failure = this.#exited.then(([code, signal]) => {
      throw new Error(`The contender "${this.name}" ended early (${signal ?? `exit code ${code}`}).`);
    });
    const [answer] = await Promise.race([once(this.#child, 'message'), failure]);
    return answer;
  }
}
