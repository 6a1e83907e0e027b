import { isPlainPrefix } from '../../../adapters/http/proxy/paths.js';
import type { Rule } from '../../../adapters/http/proxy/routes.js';
import { POLICY_OPTIONS, policyOf } from '../../../adapters/http/rules/policy.js';
import { invalidOption } from '../../../core/model/units.js';
import type { ConfigFile } from './config-file.js';
import { duration, invalid, membersOf, optional, truth } from './values.js';

/** Every request is compared with them one by one. */
const MOST_RULES = 1000;
const PREFIX =
  'a prefix such as /admin/, with no *, query, // or dot segment, and with what is not printable ASCII percent-encoded';

/** The `rules` of a configuration file. */
export function parseRules(list: unknown, file: ConfigFile): Rule[] {
  if (!Array.isArray(list) || list.length > MOST_RULES) {
    throw invalidOption(file.nameOf('rules'), `a list of at most ${MOST_RULES} rules, each beginning with "- path:"`);
  }
  const paths = new Set<string>();
  return list.map((item: unknown, index) => {
    const nameOf = (...member: string[]): string => file.nameOf('rules', index, ...member);
    const { path, bypass, defaultTtl, ...rest } = membersOf(item, ['path', 'bypass', ...POLICY_OPTIONS], nameOf);
    if (typeof path !== 'string' || !isPlainPrefix(path)) throw invalidOption(nameOf('path'), PREFIX);
    if (paths.has(path)) throw invalid(`${nameOf('path')} is also that of an earlier rule. Join the two.`);
    paths.add(path);
    if (Object.keys(item as object).length === 1) throw invalid(`${nameOf()} has a path and nothing else.`);
    const policy = { ...rest, defaultTtl: optional(duration)(defaultTtl, nameOf('defaultTtl')) };
    // It throws for a value of the wrong kind.
    policyOf(policy, nameOf());
    return { ...policy, path, bypass: optional(truth)(bypass, nameOf('bypass')) };
  });
}
