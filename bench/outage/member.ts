// One process of the service. Requests arrive at their rate whether or not earlier ones have been answered.
import { setTimeout as sleep } from 'node:timers/promises';
import {
  KEYS,
  NEW_KEYS,
  now,
  type Operation,
  type Order,
  type Plan,
  PROCESSES,
  type Question,
  READS_PER_SECOND,
  type Reply,
  WRITES_PER_SECOND,
} from './load.js';
import { SUBJECTS, TIMEOUT_MS } from './subjects.js';

const { index, subject: name, servers, sickness }: Plan = JSON.parse(process.argv[2]);
const own = index === 0 ? sickness : undefined;
const questions = new Map<number, (version: number | undefined) => void>();
const operations: Operation[] = [];
let tickets = 0;
let newKeys = 0;
let isSick = false;
let pace: NodeJS.Timeout | undefined;

async function askOrigin(kind: Question['kind'], id: number): Promise<number> {
  const ticket = tickets++;
  process.send?.({ ticket, kind, id } satisfies Question);
  const version = await new Promise<number | undefined>((resolve) => questions.set(ticket, resolve));
  questions.delete(ticket);
  if (version === undefined) throw Object.assign(new Error('The origin is overloaded.'), { status: 503 });
  return version;
}

async function load(id: number): Promise<number> {
  if (isSick && own === 'hung loader') await new Promise(() => {});
  if (isSick && own === 'slow batch') await sleep(40);
  return askOrigin('read', id);
}

const subject = await SUBJECTS[name](servers, load, own === 'slow batch' ? 4 : undefined);
const anyKey = (): number => Math.floor(Math.random() * KEYS);
const batchKeys = Array.from({ length: KEYS }, (_, id) => -1 - id);

function keyToRead(): number {
  if (Math.random() >= NEW_KEYS) return anyKey();
  return isSick && sickness === 'slow batch' ? batchKeys[anyKey()] : KEYS + PROCESSES * newKeys++ + index;
}

function perform(kind: Operation['kind'], id: number, work: () => Promise<Partial<Operation>>): void {
  const operation: Operation = { kind, id, began: now(), ended: Infinity };
  operations.push(operation);
  const end = (result: Partial<Operation>): void => {
    operation.ended = now();
    // Not every subject has a timeout of its own. One that does gets a moment for its timer.
    if (kind === 'write' || operation.ended - operation.began <= TIMEOUT_MS + 50) Object.assign(operation, result);
  };
  work().then(end, () => end({}));
}

function start(): void {
  const began = now();
  const due = (perSecond: number): number => (((now() - began) / 1000) * perSecond + index) / PROCESSES;
  let [reads, writes] = [0, 1];
  pace = setInterval(() => {
    for (; reads < due(READS_PER_SECOND); reads++) {
      const id = keyToRead();
      perform('read', id, () => subject.get(id));
    }
    for (; writes < due(WRITES_PER_SECOND); writes++) {
      const id = anyKey();
      void askOrigin('write', id).then((version) =>
        perform('write', id, () => subject.invalidate(id).then(() => ({ version }))),
      );
    }
  }, 10);
}

function fallSick(): void {
  isSick = true;
  if (own === 'slow batch') subject.getMany(batchKeys).catch(() => {});
  if (own === 'blocked') setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500), 1700);
}

process.on('disconnect', () => process.exit());
process.on('message', async (message: Reply | Order) => {
  if (typeof message === 'object') questions.get(message.ticket)?.(message.version);
  else if (message === 'start') start();
  else if (message === 'fall sick') fallSick();
  else {
    clearInterval(pace);
    await sleep(TIMEOUT_MS + 100);
    process.send?.(operations);
  }
});

// The first invalidation in a new namespace waits for its epoch to settle.
await subject.invalidate(0).catch(() => {});
for (let id = 0; id < KEYS; id += 100) await subject.getMany(Array.from({ length: 100 }, (_, i) => id + i));
process.send?.('ready');
