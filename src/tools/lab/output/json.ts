import { claimsSafety } from '../manifest/schema.js';
import { type CohortStats, type Outcome, REPORT_VERSION } from '../results.js';
import type { Findings } from '../run.js';

const CHUNK_LENGTH = 2 ** 18;

// These lines are most of a long run's output, and templates write them three times as fast as `JSON.stringify`.

const quote = (text: string | null): string =>
  text !== null && /^[\w .:/-]*$/.test(text) ? `"${text}"` : JSON.stringify(text);

function outcomeText(outcome: Outcome): string {
  const { count, at, resourceId, decision, reason, layer, coordination, coalesced, latencyMs, load, safe } = outcome;
  const { answerId, truth, notStored, mismatches, others } = outcome;
  const truthText = quote(truth);
  let text = `{"count":${count},"at":${at},"resourceId":${quote(resourceId)},"decision":"${decision}","reason":"${reason}"`;
  text += layer === null ? ',"layer":null,"coordination":null' : `,"layer":"${layer}","coordination":"${coordination}"`;
  text += `,"coalesced":${coalesced},"latencyMs":${latencyMs},"load":${load}`;
  text += `,"answerId":${answerId === truth ? truthText : quote(answerId)},"truth":${truthText},"safe":${safe}`;
  if (notStored !== undefined) text += `,"notStored":"${notStored}"`;
  if (mismatches !== undefined) text += `,"mismatches":${JSON.stringify(mismatches)}`;
  if (others !== undefined) text += `,"others":[${others.map(outcomeText).join()}]`;
  return `${text}}`;
}

function cohortText({ requests, hits, unsafeHits, originCalls, coalescedWaiters, errors }: CohortStats): string {
  const served = `"requests":${requests},"hits":${hits},"unsafeHits":${unsafeHits}`;
  return `{${served},"originCalls":${originCalls},"coalescedWaiters":${coalescedWaiters},"errors":${errors}}`;
}

function indented(value: unknown, spaces: number): string {
  return JSON.stringify(value, null, 2).replaceAll('\n', `\n${' '.repeat(spaces)}`);
}

/** Not by way of an object, which would reorder ids that are numbers and lose one called `__proto__`. */
function* keyed<Member>(
  name: string,
  ids: Iterable<string>,
  members: readonly Member[],
  textOf: (member: Member) => string,
): Generator<string> {
  let text = `,\n      "${name}": {`;
  let index = 0;
  for (const id of ids) {
    text += `${index === 0 ? '\n' : ',\n'}${quote(id)}:${textOf(members[index++])}`;
    if (text.length < CHUNK_LENGTH) continue;
    yield text;
    text = '';
  }
  yield `${text}\n      }`;
}

/** `cache-lab-report/v1`, with a line for each request. It comes in pieces: a long one is more than a string can hold. */
export function* renderJson({ plan, results, assertions }: Findings): Generator<string> {
  yield `{\n  "schemaVersion": "${REPORT_VERSION}",\n  "results": [`;
  for (const [index, { config, metrics, outcomes, cohorts }] of results.entries()) {
    yield `${index === 0 ? '' : ','}\n    {\n      "configId": ${quote(config.id)}`;
    yield `,\n      "claimsSafety": ${claimsSafety(config)},\n      "metrics": ${indented(metrics, 6)}`;
    yield* keyed('requestOutcomes', plan.requestIndex.keys(), outcomes, outcomeText);
    yield* keyed('cohortStats', plan.cohortIndex.keys(), cohorts, cohortText);
    yield '\n    }';
  }
  yield `\n  ],\n  "assertions": ${indented(assertions, 2)}\n}\n`;
}
