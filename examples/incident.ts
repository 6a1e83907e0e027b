// A document service meets the incident that safehit exists for: a document is republished, access to it is tightened,
// and this process never hears the invalidation. Run it with `npm start`.
import { createCache, type Detailed } from 'safehit';
import { VirtualClock } from 'safehit/testing';

interface DocumentArgs {
  tenant: string;
  principal: string;
  id: number;
}

const row = { text: 'Prices for 2030', generation: 41, permissionRevision: 8, readers: ['editor', 'contractor'] };
let databaseIsUp = true;

const failure = (status: number, message: string) => Object.assign(new Error(message), { status });

const clock = new VirtualClock();
const cache = createCache({ clock });
const documents = cache.define({
  name: 'document',
  scope: 'principal',
  key: ['id'],
  ttl: '10m',
  staleIfError: '1h',
  load: ({ principal }: DocumentArgs) => {
    if (!databaseIsUp) throw failure(503, 'the database is down');
    if (!row.readers.includes(principal)) throw failure(403, 'forbidden');
    return row.text;
  },
  revisions: () => ({ generation: row.generation, permission: row.permissionRevision }),
});

function evidence({ outcome, reason, layer, ageMs = 0, revisions }: Detailed<string>): string {
  const moved = reason === 'revision-changed' ? `; ${JSON.stringify(revisions)}` : '';
  return `${outcome} (${reason}) from ${layer}, ${ageMs / 1000} s old${moved}`;
}

async function read(principal: string): Promise<void> {
  const args = { tenant: 'acme', principal, id: 7 };
  const { outcome, reason } = await documents.explain(args);
  const line = await documents.getDetailed(args).then(
    (answer) => `200 ${JSON.stringify(answer.value).padEnd(22)}${evidence(answer)}`,
    (error) => `${error.status} ${error.message.padEnd(22)}${outcome} (${reason}), and nothing old is served`,
  );
  console.log(`   ${principal.padEnd(12)}${line}`);
}

async function step(title: string, change: () => unknown = () => {}): Promise<void> {
  console.log(`\n${title}`);
  await change();
  await read('editor');
  await read('contractor');
}

await step('1. Two people read a document.');
await step('2. A minute later it is cached, once for each.', () => clock.advance('1m'));
await step('3. It is republished. The invalidation message is lost.', () => {
  Object.assign(row, { text: 'Prices for 2031', generation: 42 });
});
await step('4. The contractor loses access. That message is lost too.', () => {
  Object.assign(row, { readers: ['editor'], permissionRevision: 9 });
});
await step('5. The TTL passes and the database fails. Only a value that is still right may stand in.', async () => {
  await clock.advance('11m');
  databaseIsUp = false;
});
await step('6. An invalidation does arrive. Now not even an outage brings the old value back.', () =>
  documents.invalidate({ tenant: 'acme', id: 7 }),
);

const { requests, hits, originCalls } = cache.stats();
console.log(`\n${requests} reads, ${hits} hits, ${originCalls} origin calls.\n\n${cache.describe()}`);
await cache.close();
