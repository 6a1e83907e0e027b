import { type Content, type Html, html } from './html.js';
import { STYLES } from './styles.js';

export interface Page {
  readonly title: string;
  readonly subtitle?: Content;
  readonly body: Content;
}

/**
 * A whole HTML file that works offline: it runs no script and may fetch nothing. The body can use the classes `note`,
 * `good` and `bad`.
 */
export function page({ title, subtitle, body }: Page): string {
  return html`<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title}</title>
${STYLES}
</head>
<body>
<main>
<header><h1>${title}</h1>${subtitle && html`<p>${subtitle}</p>`}</header>
${body}
</main>
</body>
</html>
`.toString();
}

export function section(heading: string, ...contents: Content[]): Html {
  return html`<section><h2>${heading}</h2>${contents}</section>\n`;
}

/** A row of headline figures, each a label and a value. */
export function figures(items: readonly (readonly [label: string, value: Content])[]): Html {
  const tiles = items.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`);
  return html`<dl class="figures">${tiles}</dl>\n`;
}
