import { claimsSafety } from '../manifest/schema.js';
import { REPORT_VERSION } from '../results.js';
import type { Findings } from '../run.js';

const CHUNK_LENGTH = 2 ** 16;

/**
 * `cache-lab-report/v1`, with a line for each request. It is built in pieces, because a long report is more than a
 * string can hold, and because an object would reorder ids that are numbers and lose one called `__proto__`.
 */
export function renderJson({ plan, results, assertions }: Findings): Buffer {
  const chunks: Buffer[] = [];
  let text = '';
  const writeKeyed = (name: string, ids: Iterable<string>, members: readonly object[]): void => {
    text += `,\n      "${name}": {`;
    let index = 0;
    for (const id of ids) {
      text += `${index === 0 ? '' : ','}\n        ${JSON.stringify(id)}: ${JSON.stringify(members[index++])}`;
      if (text.length < CHUNK_LENGTH) continue;
      chunks.push(Buffer.from(text));
      text = '';
    }
    text += '\n      }';
  };
  const indented = (value: unknown, spaces: number): string =>
    JSON.stringify(value, null, 2).replaceAll('\n', `\n${' '.repeat(spaces)}`);

  text += `{\n  "schemaVersion": "${REPORT_VERSION}",\n  "results": [`;
  for (const [index, { config, metrics, outcomes, cohorts }] of results.entries()) {
    text += `${index === 0 ? '' : ','}\n    {\n      "configId": ${JSON.stringify(config.id)}`;
    text += `,\n      "claimsSafety": ${claimsSafety(config)},\n      "metrics": ${indented(metrics, 6)}`;
    writeKeyed('requestOutcomes', plan.requestIndex.keys(), outcomes);
    writeKeyed('cohortStats', plan.cohortIndex.keys(), cohorts);
    text += '\n    }';
  }
  text += `\n  ],\n  "assertions": ${indented(assertions, 2)}\n}\n`;
  return Buffer.concat([...chunks, Buffer.from(text)]);
}
