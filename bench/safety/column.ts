// Puts the library named in the arguments through every scenario, on a Redis of its own, and sends back the cells.
import { startRedis } from '../../test/servers/redis.js';
import { libraries, type Weakness } from './libraries.js';
import { type Observation, type Scenario, scenarios } from './scenarios.js';
import { Stage } from './stage.js';

const name = process.argv[2];
const redis = await startRedis();
// Exiting by this route also ends the server.
process.on('SIGTERM', () => process.exit(1));

async function observe(scenario: Scenario, remedy?: Weakness): Promise<Observation> {
  const stage = new Stage(name, redis, remedy);
  const observation = await scenario.run(stage);
  await stage.close();
  return observation;
}

async function cellOf(scenario: Scenario): Promise<Observation> {
  const byDefault = await observe(scenario);
  const option = scenario.weakness && libraries[name].remedies[scenario.weakness];
  if (byDefault.safe || option === undefined) return byDefault;
  const { text, safe } = await observe(scenario, scenario.weakness);
  return safe ? { text: `${byDefault.text}; ${text} with \`${option}\``, safe } : byDefault;
}

const cells: Observation[] = [];
try {
  for (const scenario of scenarios) cells.push(await cellOf(scenario));
} finally {
  await redis.stop();
}
process.send?.(cells, () => process.exit(0));
