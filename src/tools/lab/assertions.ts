import type { Plan } from './manifest/plan.js';
import { type Assertion, claimsSafety } from './manifest/schema.js';
import { type AssertionResult, type ConfigResult, unsafeAnswers, variantsOf } from './results.js';

/** One value, or one for each distinct outcome of a request event. */
function valuesOf({ requestId, cohortId, field }: Assertion, result: ConfigResult, plan: Plan): unknown[] {
  const read = (holder: object): unknown =>
    field.split('.').reduce<unknown>((value, name) => (value as Record<string, unknown>)[name], holder) ?? null;
  if (requestId !== undefined) return variantsOf(result.outcomes[plan.requestIndex.get(requestId) as number]).map(read);
  return [read(cohortId === undefined ? result.metrics : result.cohorts[plan.cohortIndex.get(cohortId) as number])];
}

function check(assertion: Assertion, result: ConfigResult, plan: Plan): AssertionResult {
  const { id, description, topic, evidence, negativeControl, configId, requestId, cohortId, field } = assertion;
  const { equals, atLeast = -Infinity, atMost = Infinity } = assertion;
  const holds = (value: unknown): boolean =>
    equals === undefined ? typeof value === 'number' && value >= atLeast && value <= atMost : value === equals;
  const values = [...new Set(valuesOf(assertion, result, plan))];
  const subject = [configId, requestId && `request ${requestId}`, cohortId && `cohort ${cohortId}`];
  const bounds = [
    equals !== undefined && `= ${JSON.stringify(equals)}`,
    atLeast > -Infinity && `>= ${atLeast}`,
    atMost < Infinity && `<= ${atMost}`,
  ];
  return {
    id,
    passed: values.every(holds),
    expected: `${subject.filter(Boolean).join(', ')}: ${field} ${bounds.filter(Boolean).join(' and ')}`,
    actual: values.map((value) => JSON.stringify(value)).join(', '),
    description,
    topic,
    evidence,
    negativeControl,
  };
}

function checkSafety({ config, metrics, outcomes }: ConfigResult, plan: Plan): AssertionResult {
  const unsafe = unsafeAnswers({ metrics });
  const first = unsafe === 0 ? -1 : outcomes.findIndex((outcome) => variantsOf(outcome).some(({ safe }) => !safe));
  return {
    id: `no-unsafe-answer:${config.id}`,
    passed: unsafe === 0,
    expected: `${config.id}: unsafeHits + unsafeSharedLoads = 0`,
    actual: unsafe === 0 ? '0' : `${unsafe}, first in request ${plan.requests[first].id}`,
    topic: 'Safe configs serve nothing unsafe',
    evidence: 'guarantee',
  };
}

/** One assertion for each config that claims to be safe, and then the manifest's own. */
export function checkAssertions(plan: Plan, results: readonly ConfigResult[]): AssertionResult[] {
  const byId = new Map(results.map((result) => [result.config.id, result]));
  return [
    ...results.filter(({ config }) => claimsSafety(config)).map((result) => checkSafety(result, plan)),
    ...(plan.manifest.assertions ?? []).map((one) => check(one, byId.get(one.configId) as ConfigResult, plan)),
  ];
}
