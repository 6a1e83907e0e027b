/** Markup that is safe to put in a page. Only `html` makes it, so a plain string can never pass for it. */
class Markup {
  constructor(private readonly source: string) {}

  toString(): string {
    return this.source;
  }
}

export type Html = Markup;

/** What a template may hold. `false`, `null` and `undefined` leave nothing, for `${shown && html`...`}`. */
export type Content = Html | string | number | false | null | undefined | readonly Content[];

const ENTITIES: Record<string, string> = { '&': '&amp;', '<': '&lt;', '>': '&gt;', '"': '&quot;', "'": '&#39;' };

function render(content: Content): string {
  if (content instanceof Markup) return content.toString();
  if (Array.isArray(content)) return content.map(render).join('');
  if (content === false || content === null || content === undefined) return '';
  return String(content).replace(/[&<>"']/g, (character) => ENTITIES[character]);
}

/**
 * A template tag that escapes everything put into it, except other results of `html`. Safe between tags and inside
 * quoted attributes.
 *
 * @example
 * html`<ul>${names.map((name) => html`<li>${name}</li>`)}</ul>`
 */
export function html(strings: TemplateStringsArray, ...contents: Content[]): Html {
  return new Markup(strings.reduce((source, part, index) => source + render(contents[index - 1]) + part));
}
