import { type Content, type Html, html } from './html.js';
import { type Axis, fitScale, type Scale } from './scale.js';
import { SERIES_COLOURS } from './styles.js';

export interface Line {
  readonly name: string;
  readonly points: readonly (readonly [x: number, y: number])[];
  readonly dashed?: boolean;
}

export interface LineChart {
  readonly title: string;
  readonly x: Axis;
  readonly y: Axis;
  readonly series: readonly Line[];
  /** Labelled rules across the plot, such as a budget or a knee. */
  readonly marks?: readonly { readonly axis: 'x' | 'y'; readonly at: number; readonly label: string }[];
}

export interface BarChart {
  readonly title: string;
  readonly categories: readonly string[];
  readonly categoryLabel?: string;
  readonly y: Axis;
  /** Each has one value per category. */
  readonly series: readonly { readonly name: string; readonly values: readonly number[] }[];
}

const WIDTH = 880;
const PLOT = { left: 76, right: WIDTH - 24, top: 14, bottom: 274 };
/** A line with more points than this has no dots. */
const MOST_DOTS = 24;
/** Roughly, in pixels. */
const LETTER_WIDTH = 7;

const round = (pixels: number): number => Math.round(pixels * 10) / 10;
const across = (share: number): number => round(PLOT.left + share * (PLOT.right - PLOT.left));
const up = (share: number): number => round(PLOT.bottom - share * (PLOT.bottom - PLOT.top));
const colour = (index: number): string => `s${index % SERIES_COLOURS}`;

function horizontal(kind: string, y: number): Html {
  return html`<line class="${kind}" x1="${PLOT.left}" x2="${PLOT.right}" y1="${y}" y2="${y}"/>`;
}

function vertical(kind: string, x: number): Html {
  return html`<line class="${kind}" x1="${x}" x2="${x}" y1="${PLOT.top}" y2="${PLOT.bottom}"/>`;
}

function text(x: number, y: number, anchor: 'start' | 'middle' | 'end', words: string, turn = 0): Html {
  return html`<text transform="translate(${x} ${y}) rotate(${turn})" text-anchor="${anchor}">${words}</text>`;
}

/** What both kinds of chart share: caption, legend, the y axis, and the x axis's label below `labelRoom` pixels. */
function frame(chart: LineChart | BarChart, y: Scale, xLabel: string, labelRoom: number, plot: Content): Html {
  const legend = chart.series.map(({ name }, index) => html`<li class="${colour(index)}">${name}</li>`);
  const grid = y.ticks.map((tick) => [
    horizontal('grid', up(y.place(tick))),
    text(PLOT.left - 8, up(y.place(tick)) + 4, 'end', y.format(tick)),
  ]);
  const height = PLOT.bottom + labelRoom + 24;
  return html`<figure><figcaption>${chart.title}</figcaption>
${legend.length > 1 && html`<ul class="legend">${legend}</ul>`}
<svg viewBox="0 0 ${WIDTH} ${height}" role="img" aria-label="${chart.title}">
${grid}${text(14, up(0.5), 'middle', y.label, -90)}${text(across(0.5), height - 6, 'middle', xLabel)}
${plot}
</svg></figure>\n`;
}

export function lineChart(chart: LineChart): Html {
  const marks = chart.marks ?? [];
  const scaleOf = (axis: 'x' | 'y', index: 0 | 1): Scale =>
    fitScale(chart[axis], [
      ...chart.series.flatMap(({ points }) => points.map((point) => point[index])),
      ...marks.filter((mark) => mark.axis === axis).map(({ at }) => at),
    ]);
  const x = scaleOf('x', 0);
  const y = scaleOf('y', 1);
  const ticks = x.ticks.map((tick) => [
    vertical('grid', across(x.place(tick))),
    text(across(x.place(tick)), PLOT.bottom + 18, 'middle', x.format(tick)),
  ]);
  const rules = marks.map(({ axis, at, label }, index) => {
    if (!(axis === 'x' ? x : y).shows(at)) return false;
    if (axis === 'y')
      return [horizontal('mark', up(y.place(at))), text(PLOT.right - 6, up(y.place(at)) + 14, 'end', label)];
    const position = across(x.place(at));
    const row = PLOT.top + 14 * (index + 1);
    const caption = x.place(at) > 0.7 ? text(position - 6, row, 'end', label) : text(position + 6, row, 'start', label);
    return [vertical('mark', position), caption];
  });
  const lines = chart.series.map(({ name, points, dashed }, index) => {
    const shown = points.filter(([a, b]) => x.shows(a) && y.shows(b));
    const path = shown.map(([a, b]) => `${across(x.place(a))},${up(y.place(b))}`).join(' ');
    const dots = (shown.length <= MOST_DOTS ? shown : []).map(([a, b]) => {
      const tip = html`<title>${name}: ${y.format(b)} at ${x.format(a)}</title>`;
      return html`<circle cx="${across(x.place(a))}" cy="${up(y.place(b))}" r="3.5">${tip}</circle>`;
    });
    return html`<g class="${colour(index)}"><polyline class="${dashed && 'dashed'}" points="${path}"/>${dots}</g>`;
  });
  return frame(chart, y, x.label, 20, [ticks, rules, lines]);
}

export function barChart(chart: BarChart): Html {
  const { categories, series } = chart;
  const y = fitScale(
    chart.y,
    series.flatMap(({ values }) => values),
  );
  const floor = up(y.shows(0) ? y.place(0) : 0);
  const groupWidth = (PLOT.right - PLOT.left) / categories.length;
  const barWidth = round(Math.min((groupWidth * 0.8) / series.length, 64));
  const longest = LETTER_WIDTH * categories.reduce((most, name) => Math.max(most, name.length), 0);
  const slanted = longest > groupWidth;
  const groups = categories.map((category, group) => {
    const centre = across((group + 0.5) / categories.length);
    const bars = series.map(({ name, values }, index) => {
      if (!y.shows(values[group])) return false;
      const end = up(y.place(values[group]));
      const left = round(centre + (index - series.length / 2) * barWidth);
      const box = html`x="${left}" y="${Math.min(end, floor)}" width="${barWidth}" height="${round(Math.abs(floor - end))}"`;
      const tip = html`<title>${category}, ${name}: ${y.format(values[group])}</title>`;
      return html`<rect class="${colour(index)}" ${box} rx="2">${tip}</rect>`;
    });
    return [bars, text(centre, PLOT.bottom + 18, slanted ? 'end' : 'middle', category, slanted ? -35 : 0)];
  });
  return frame(chart, y, chart.categoryLabel ?? '', slanted ? 20 + Math.min(longest * 0.55, 140) : 20, groups);
}
