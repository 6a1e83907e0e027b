import type { Command } from 'commander';

/**
 * Makes a flag given twice an error in `command` and its subcommands, where commander would silently take the last.
 * A flag may be repeated if it takes several values, or if its help ends in "repeatable".
 */
export function refuseRepeatedFlags(command: Command): void {
  const given = new Set<string>();
  for (const option of command.options) {
    if (option.variadic || option.description.endsWith('repeatable')) continue;
    command.on(`option:${option.name()}`, () => {
      // Without the values, which may be secrets.
      if (given.has(option.attributeName())) command.error(`error: option '${option.flags}' is given twice`);
      given.add(option.attributeName());
    });
  }
  command.commands.forEach(refuseRepeatedFlags);
}
