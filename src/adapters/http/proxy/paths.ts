// Which rule a request's path falls under. The origin gets the path as the client wrote it, and origins read paths in
// different ways, so a rule that forbids caching is matched widely and any other narrowly.
import { unescape as percentDecode } from 'node:querystring';

export interface PathRule {
  /** A prefix, for which `isPlainPrefix` holds. */
  readonly path: string;
  readonly bypass: boolean;
}

/** Text that no origin reads in a second way, apart from its letter case. */
const PLAIN = /^(?:\/[\w~-][\w.~-]*(?<!\.))*\/?$/;
/**
 * In a decoded path, what some origins resolve, merge, cut off or decode again, and others do not: a segment that ends
 * in a dot or a space (so also `.` and `..`), an empty one, a backslash, a path parameter, a fragment or query, a control
 * character, bytes that are not UTF-8, and a second layer of encoding.
 */
const AMBIGUOUS = /[. ](?:\/|$)|\/\/|[\\;#?\p{Cc}\ufffd]|%(?:[\da-f]{2}|u)/iu;

/** Decoded, and without the differences that a file system or a router may overlook. `undefined` if it is ambiguous. */
function folded(path: string): string | undefined {
  if (PLAIN.test(path)) return path.toLowerCase();
  const decoded = percentDecode(path).normalize('NFKC');
  return AMBIGUOUS.test(decoded) ? undefined : decoded.toUpperCase().toLowerCase();
}

/** Whether a rule can have it as its path: printable ASCII that is not ambiguous, though it may end in a dot. */
export function isPlainPrefix(prefix: string): boolean {
  return /^\/[!-~]*$/.test(prefix) && !prefix.includes('*') && folded(`${prefix}x`) !== undefined;
}

function foldedPrefix(prefix: string): string {
  return (folded(`${prefix}x`) as string).slice(0, -1);
}

/** Whether the rule for `outer` applies to all that starts with `inner`. */
export function covers(outer: string, bypasses: boolean, inner: string): boolean {
  return bypasses ? foldedPrefix(inner).startsWith(foldedPrefix(outer)) : inner.startsWith(outer);
}

/** Finds the rule with the longest prefix. */
export class PathRules<Rule extends PathRule> {
  /** Longest first, and of two that differ only in spelling, the one that bypasses. */
  private readonly rules: readonly { readonly rule: Rule; readonly wide: string }[];
  private readonly forAmbiguous: Rule | undefined;

  constructor(rules: readonly Rule[]) {
    this.rules = rules
      .map((rule) => ({ rule, wide: foldedPrefix(rule.path) }))
      .sort((a, b) => b.wide.length - a.wide.length || Number(b.rule.bypass) - Number(a.rule.bypass));
    // It could be any path: one that a rule bypasses, and one that no rule but the root's covers.
    this.forAmbiguous = rules.find(({ bypass }) => bypass) ?? rules.find(({ path }) => path === '/');
  }

  /** `restated` is a target that a field such as `X-Original-URL` asks the origin to take instead. */
  ruleFor(target: string, restated: string = target): Rule | undefined {
    if (this.rules.length === 0) return undefined;
    const query = target.indexOf('?');
    const path = query < 0 ? target : target.slice(0, query);
    const loose = restated === target ? folded(path) : undefined;
    if (loose === undefined) return this.forAmbiguous;
    // Routers take `/admin` for `/admin/`.
    const asFolder = `${loose}/`;
    return this.rules.find(({ rule, wide }) => (rule.bypass ? asFolder.startsWith(wide) : path.startsWith(rule.path)))
      ?.rule;
  }
}
