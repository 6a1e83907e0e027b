// The page's timeline: a lane per config, a mark per request event, and the details that each mark links to.
import { type Content, formatCount, type Html, html, htmlTable } from '../../report/index.js';
import type { LabEvent } from '../manifest/schema.js';
import { type Outcome, unsafeAnswers, variantsOf } from '../results.js';
import type { Findings } from '../run.js';
import { reasonOf, requestTable, verdictOf } from './tables.js';

/** Request events times configs. A browser is slow with more. */
const MOST_MARKS = 4000;
const MOST_REQUESTS = 500;
const MOST_FAULTS = 200;
const COLUMNS_PER_STRIP = 45;
const LABELS = 176;
const CELL = 15;
const LANE = 18;
const LONGEST_LABEL = 26;

/** From the gravest down: a mark shows the gravest outcome among its event's requests. The letters spare colour vision. */
const KINDS: readonly { label: string; colour: string; letter: string; is(outcome: Outcome): boolean }[] = [
  { label: 'unsafe', colour: 's7', letter: '!', is: ({ safe }) => !safe },
  { label: 'error', colour: 's3', letter: 'E', is: ({ decision }) => decision === 'error' },
  { label: 'stale by contract', colour: 's4', letter: 'S', is: ({ decision }) => decision.startsWith('stale') },
  { label: 'shared a load', colour: 's0', letter: 'W', is: ({ coalesced }) => coalesced },
  { label: 'fresh hit', colour: 's2', letter: 'H', is: ({ decision }) => decision === 'fresh' },
  { label: 'miss', colour: 's5', letter: '·', is: () => true },
];

const STYLE = html`<style>
.timeline svg text.letter { fill: var(--card); font-size: 10px; font-weight: 700; pointer-events: none; }
.timeline svg text.time { font-size: 10px; }
.timeline .fault { fill: var(--ink); }
.timeline .s5 rect { opacity: 0.45; }
.timeline a:hover rect, .timeline a:focus rect { stroke: var(--ink); stroke-width: 2; }
details { border-top: 1px solid var(--line); padding: 5px 0; overflow-wrap: anywhere; }
section > .scroll td:first-child, .timeline td:first-child { white-space: nowrap; }
summary { cursor: pointer; }
details table { font-size: 13px; overflow-wrap: normal; }
:target { scroll-margin-top: 48px; outline: 2px solid var(--soft); outline-offset: 2px; }
</style>`;

interface Column {
  readonly event: LabEvent;
  /** A request event's index. */
  readonly index: number | undefined;
}

/** The request events to show: all if they fit, else the unsafe ones and then the earliest. */
function chooseRequests({ plan, results }: Findings): Set<number> {
  const most = Math.min(MOST_REQUESTS, Math.floor(MOST_MARKS / results.length), plan.requests.length);
  const chosen = new Set<number>();
  const suspects = results.filter(unsafeAnswers);
  for (let index = 0; suspects.length > 0 && index < plan.requests.length && chosen.size < most; index++) {
    if (suspects.some(({ outcomes }) => variantsOf(outcomes[index]).some(({ safe }) => !safe))) chosen.add(index);
  }
  for (let index = 0; chosen.size < most; index++) chosen.add(index);
  return chosen;
}

function columnsOf(findings: Findings, chosen: ReadonlySet<number>): Column[] {
  const columns: Column[] = [];
  let index = 0;
  let faults = 0;
  for (const event of findings.plan.events) {
    if (event.kind !== 'request') {
      if (faults++ < MOST_FAULTS) columns.push({ event, index: undefined });
    } else if (chosen.has(index++)) columns.push({ event, index: index - 1 });
  }
  return columns;
}

function describeEvent(event: LabEvent): string {
  if (event.kind === 'request')
    return `${event.at} ms: ${event.id}${event.count > 1 ? ` x ${formatCount(event.count)}` : ''}`;
  const { kind, at, ...rest } = event;
  return `${at} ms: ${kind}${Object.keys(rest).length > 0 ? ` ${JSON.stringify(rest)}` : ''}`;
}

function drawColumn({ results }: Findings, { event, index }: Column, place: number): Content {
  const x = LABELS + place * CELL;
  const middle = x + (CELL - 2) / 2;
  const bottom = LANE * (results.length + 1);
  const time = place % 5 === 0 && html`<text class="time" x="${x}" y="${bottom + 12}">${event.at}</text>`;
  if (index === undefined) {
    const rule = html`<line class="mark" x1="${middle}" x2="${middle}" y1="${LANE - 4}" y2="${bottom}"/>`;
    return [
      time,
      rule,
      html`<path class="fault" d="M${x} 3h13l-6.5 11z"><title>${describeEvent(event)}</title></path>`,
    ];
  }
  const marks = results.map(({ config, outcomes }, lane) => {
    const variants = variantsOf(outcomes[index]);
    const kind = KINDS.find(({ is }) => variants.some(is)) as (typeof KINDS)[number];
    const outcome = variants.find(kind.is) as Outcome;
    const tip = `${describeEvent(event)}\n${config.id}: ${outcome.decision} (${reasonOf(outcome)})\n${verdictOf(outcome)}`;
    const y = LANE * (lane + 1);
    return html`<a href="#request-${index}" class="${kind.colour}" data-kind="${kind.label}"><title>${tip}</title><rect x="${x}" y="${y}" width="${CELL - 2}" height="${LANE - 3}" rx="2"/><text class="letter" x="${middle}" y="${y + 11}" text-anchor="middle">${kind.letter}</text></a>`;
  });
  return [time, marks];
}

function drawStrip(findings: Findings, columns: readonly Column[]): Html {
  const labels = findings.results.map(({ config: { id } }, lane) => {
    const label = id.length > LONGEST_LABEL ? `${id.slice(0, LONGEST_LABEL - 1)}…` : id;
    return html`<text x="${LABELS - 8}" y="${LANE * (lane + 1) + 12}" text-anchor="end">${label}</text>`;
  });
  const span = `${columns[0].event.at} to ${columns.at(-1)?.event.at} ms`;
  return html`<figure><figcaption>${span}</figcaption>
<svg viewBox="0 0 880 ${LANE * (findings.results.length + 2)}" role="group" aria-label="Events from ${span}">
${labels}${columns.map((column, place) => drawColumn(findings, column, place))}</svg></figure>\n`;
}

function details({ results }: Findings, { event, index }: Column): Content {
  if (index === undefined) return false;
  const unsafe = results.filter(({ outcomes }) => variantsOf(outcomes[index]).some(({ safe }) => !safe)).length;
  const flag = unsafe > 0 && html` <span class="bad">unsafe in ${unsafe}</span>`;
  return html`<details><summary>${describeEvent(event)}${flag}</summary><div id="request-${index}">${htmlTable(requestTable(results, index))}</div></details>\n`;
}

export function timeline(findings: Findings): Html {
  const chosen = chooseRequests(findings);
  const columns = columnsOf(findings, chosen);
  const strips: Html[] = [];
  for (let first = 0; first < columns.length; first += COLUMNS_PER_STRIP)
    strips.push(drawStrip(findings, columns.slice(first, first + COLUMNS_PER_STRIP)));
  const all = findings.plan.events.length;
  const cut = ` This shows ${columns.length} of ${formatCount(all)} events, unsafe requests first; look up others with --request.`;
  return html`${STYLE}<div class="timeline">
<p class="note">Events in order. A triangle is a change or a fault: point at it to see which. Choose a mark for the decision, the truth and the reason.${columns.length < all && cut}</p>
<ul class="legend">${KINDS.map(({ colour, letter, label }) => html`<li class="${colour}">${letter} ${label}</li>`)}</ul>
${strips}${columns.map((column) => details(findings, column))}</div>`;
}
