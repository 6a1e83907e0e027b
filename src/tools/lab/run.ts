import type { Progress } from '../report/progress.js';
import { checkAssertions } from './assertions.js';
import type { Plan } from './manifest/plan.js';
import { Replay } from './replay.js';
import type { AssertionResult, ConfigResult } from './results.js';

export interface Findings {
  readonly plan: Plan;
  readonly results: readonly ConfigResult[];
  readonly assertions: readonly AssertionResult[];
}

/** Replays the manifest through each of its configs. The findings depend on nothing but the manifest. */
export async function runLab(plan: Plan, progress?: Pick<Progress, 'update'>): Promise<Findings> {
  const { configs } = plan.manifest;
  const results: ConfigResult[] = [];
  for (const [index, config] of configs.entries()) {
    const onProgress = (answered: number): void =>
      progress?.update(`Replaying ${config.id}`, (index + answered / (plan.totalRequests || 1)) / configs.length);
    results.push(await new Replay(plan, config, onProgress).run());
  }
  return { plan, results, assertions: checkAssertions(plan, results) };
}
