import { type Html, html } from './html.js';

/** How many `.sN` series colours the style sheet has. */
export const SERIES_COLOURS = 8;

export const STYLES: Html = html`<style>
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1a2029; --soft: #596372; --line: #e0e4ea;
  --good: #13733f; --bad: #bb2a2a; }
.s0 { --c: #2462d6; } .s1 { --c: #d8640a; } .s2 { --c: #128a62; } .s3 { --c: #b43f97; }
.s4 { --c: #a08400; } .s5 { --c: #5f6b7a; } .s6 { --c: #0c92b0; } .s7 { --c: #cf3434; }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1319; --card: #181e27; --ink: #e5e9ef; --soft: #9ba6b5; --line: #2b3441;
    --good: #58d18f; --bad: #ff8585; }
  .s0 { --c: #6ba1ff; } .s1 { --c: #ffa04d; } .s2 { --c: #45cf9f; } .s3 { --c: #ec8ad3; }
  .s4 { --c: #e3cb4f; } .s5 { --c: #aab4c2; } .s6 { --c: #52cde8; } .s7 { --c: #ff7d7d; }
}
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--ink); font: 15px/1.55 system-ui, sans-serif; }
main { max-width: 940px; margin: 0 auto; padding: 36px 16px 64px; }
h1 { margin: 0; font-size: 26px; letter-spacing: -0.01em; }
h2 { margin: 0 0 8px; font-size: 18px; }
h1, p, li, dd { overflow-wrap: anywhere; }
header p, .note { margin: 4px 0 12px; color: var(--soft); }
code { font: 13px ui-monospace, monospace; }
section, .figures div { background: var(--card); border: 1px solid var(--line); border-radius: 10px; }
section { margin-top: 16px; padding: 20px 22px; }
.good { color: var(--good); font-weight: 600; }
.bad { color: var(--bad); font-weight: 600; }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); gap: 12px; margin: 16px 0 0; }
.figures div { padding: 12px 16px; }
dt { color: var(--soft); font-size: 13px; }
dd { margin: 0; font-size: 21px; font-weight: 600; }
.scroll { overflow-x: auto; margin: 12px 0; }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 10px; border-bottom: 1px solid var(--line); text-align: left; }
th { color: var(--soft); font-weight: 600; }
.right { text-align: right; }
td.right { white-space: nowrap; }
figure { margin: 14px 0; }
figcaption { font-weight: 600; font-size: 14px; }
svg { display: block; width: 100%; height: auto; }
svg text { fill: var(--soft); font-size: 12px; }
svg .grid { stroke: var(--line); }
svg .mark { stroke: var(--soft); stroke-dasharray: 4 4; }
svg polyline { fill: none; stroke: var(--c); stroke-width: 2; stroke-linejoin: round; }
svg polyline.dashed { stroke-dasharray: 6 4; }
svg circle, svg rect { fill: var(--c); }
.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 4px 0; padding: 0; list-style: none; font-size: 13px; }
.legend li::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 3px; background: var(--c); }
</style>`;
