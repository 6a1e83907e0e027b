import { MANIFEST_VERSION, type Manifest } from '../manifest/schema.js';
import { CONFIGS } from './configs.js';
import { FILL_FAULTS } from './fill-faults.js';
import { FLEET_FAULTS } from './fleet-faults.js';
import { IDENTITY_FAULTS } from './identity-faults.js';

/** Long enough for every entry of one scenario to be dead before the next. */
const SCENARIO_MS = 2000;

/** Seventeen faults, one after another: fault N begins at N times two seconds. */
export function bundledWorkload(): Manifest {
  const scenarios = [...FILL_FAULTS, ...IDENTITY_FAULTS, ...FLEET_FAULTS].sort((a, b) => a.number - b.number);
  return {
    schemaVersion: MANIFEST_VERSION,
    description:
      "safehit's bundled workload: 17 faults, each with a negative control that shows it. Its sizes, costs and times are synthetic.",
    lookupLatencyMs: 0.5,
    originFailureLatencyMs: 15,
    leaseMs: 25,
    resources: scenarios.flatMap(({ resources }) => resources),
    configs: [...CONFIGS],
    events: scenarios.flatMap(({ number, events }) =>
      events.map((event) => ({ ...event, at: number * SCENARIO_MS + event.at })).sort((a, b) => a.at - b.at),
    ),
    assertions: scenarios.flatMap(({ assertions }) => assertions),
  };
}

/** As JSON for people to edit: a line for each item. */
export function manifestText(manifest: Manifest): string {
  const members = Object.entries(manifest).map(([name, value]) => {
    if (!Array.isArray(value)) return `  "${name}": ${JSON.stringify(value)}`;
    return `  "${name}": [\n${value.map((item) => `    ${JSON.stringify(item)}`).join(',\n')}\n  ]`;
  });
  return `{\n${members.join(',\n')}\n}`;
}
