import { markdownTable, markdownText, printable, textTable } from '../../report/table.js';
import type { Findings } from '../run.js';
import {
  assertionTable,
  byTopic,
  CAVEAT,
  comparisonTable,
  configTable,
  fillTable,
  requestTable,
  servingTable,
  summaryOf,
  unsafeTable,
} from './tables.js';

/** The comparison, the assertions that failed, and the requests that were asked about. */
export function renderTerminal(findings: Findings, requestIds: readonly string[]): string {
  const { plan, results, assertions } = findings;
  const failures = assertions
    .filter(({ passed }) => !passed)
    .map(({ id, expected, actual }) => printable(`FAIL ${id}: expected ${expected}, found ${actual}`));
  const lookups = requestIds.map((id) => {
    const index = plan.requestIndex.get(id) as number;
    const { at, resourceId } = plan.requests[index];
    return `${printable(`Request ${id}, for ${resourceId} at ${at} ms`)}\n${textTable(requestTable(results, index))}`;
  });
  return [textTable(comparisonTable(findings)), ...lookups, [...failures, summaryOf(findings)].join('\n')].join('\n\n');
}

export function renderMarkdown(findings: Findings): string {
  const { description } = findings.plan.manifest;
  const unsafe = unsafeTable(findings);
  const blocks = [
    '# Cache lab report',
    // Indented text would be a code block, which shows the escapes.
    description && markdownText(description.trim()),
    `${summaryOf(findings)} ${CAVEAT}`,
    '## Comparison',
    markdownTable(comparisonTable(findings)),
    markdownTable(servingTable(findings)),
    markdownTable(fillTable(findings)),
    '## Unsafe answers',
    unsafe.note,
    unsafe.table.rows.length > 0 && markdownTable(unsafe.table),
    '## Assertions',
    ...byTopic(findings.assertions).flatMap(([topic, own]) => [
      `### ${markdownText(topic)}`,
      markdownTable(assertionTable(own)),
    ]),
    '## Configs',
    markdownTable(configTable(findings)),
  ];
  return `${blocks.filter(Boolean).join('\n\n')}\n`;
}
