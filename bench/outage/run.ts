// One run: the origin, four processes under the standard load, an event, and what came of it.
import { type ChildProcess, fork } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { median } from '../harness/index.js';
import { CAPACITY, now, type Operation, type Order, type Plan, PROCESSES, type Question, type Reply } from './load.js';

const CALM_MS = 3000;
const LATENCY_MS = 5;
/** The backlog at which an origin that sheds load answers 503. */
const SHEDS_AT_MS = 100;

/** Past its capacity it answers 503, or queues without heeding any signal, as a connection pool does. */
export type OriginKind = 'sheds' | 'queues';

class Origin {
  readonly calls: number[] = [];
  isLimited = false;
  private readonly versions = new Map<number, number>();
  private freeAt = 0;

  constructor(private readonly kind: OriginKind) {}

  async answer({ kind, id }: Question): Promise<number | undefined> {
    if (kind === 'write') this.versions.set(id, (this.versions.get(id) ?? 0) + 1);
    else if (this.isLimited) {
      this.calls.push(now());
      if (this.kind === 'sheds' && this.freeAt - now() > SHEDS_AT_MS) return undefined;
      this.freeAt = Math.max(this.freeAt, now()) + 1000 / CAPACITY;
      await sleep(this.freeAt - now() + LATENCY_MS, undefined, { ref: false });
    }
    return this.versions.get(id) ?? 0;
  }
}

export interface Course extends Omit<Plan, 'index'> {
  readonly origin: OriginKind;
  /** Resolves when the servers are well again. */
  event(): Promise<unknown>;
  /** How long the load goes on after that. */
  readonly afterMs: number;
}

/** Of the healthy processes, from the event on. `unsafe` and `labelled` count in all processes. */
export interface Result {
  readonly reads: number;
  readonly failed: number;
  /** Reads a second that succeeded during the event, or all along if it took no time. */
  readonly successRate: number;
  readonly originRate: number;
  /** Older than a confirmed invalidation, and without a label that says so. */
  readonly unsafe: number;
  readonly labelled: number;
  readonly rejected: number;
  /** Seconds from the servers' recovery until under 1% of reads fail in every second. */
  readonly recovery: number;
  /** The same until every invalidation is confirmed. */
  readonly confirming: number;
  readonly slowestReadMs: number;
  /** From five seconds into the event. */
  readonly medianInvalidateMs: number;
}

export async function run({ origin: kind, event, afterMs, ...plan }: Course): Promise<Result> {
  const origin = new Origin(kind);
  const members = Array.from({ length: PROCESSES }, (_, index) =>
    fork(new URL('member.ts', import.meta.url), [JSON.stringify({ ...plan, index })], { serialization: 'advanced' }),
  );
  const order = (what: Order): unknown => members.map((member) => member.send(what));
  for (const member of members) {
    member.on('message', async (message: Question) => {
      if (message.ticket === undefined) return;
      const version = await origin.answer(message);
      if (member.connected) member.send({ ticket: message.ticket, version } satisfies Reply, () => {});
    });
  }
  try {
    await Promise.all(members.map((member) => hear(member, (message) => message === 'ready')));
    origin.isLimited = true;
    order('start');
    await sleep(CALM_MS);
    const began = now();
    order('fall sick');
    await event();
    const mended = now();
    await sleep(afterMs);
    const ended = now();
    order('stop');
    const all = (await Promise.all(members.map((member) => hear(member, Array.isArray)))) as Operation[][];
    return judge(all, plan.sickness === undefined ? 0 : 1, origin.calls, { began, mended, ended });
  } finally {
    for (const member of members) member.kill('SIGKILL');
  }
}

function hear(member: ChildProcess, matches: (message: unknown) => boolean): Promise<unknown> {
  return new Promise((resolve, reject) => {
    member.on('message', (message) => matches(message) && resolve(message));
    member.on('exit', (code) => reject(new Error(`A process of the service exited with ${code}.`)));
  });
}

function judge(
  all: Operation[][],
  sick: number,
  calls: number[],
  { began, mended, ended }: Record<'began' | 'mended' | 'ended', number>,
): Result {
  const healthy = all.slice(sick).flatMap((operations) => operations.filter((one) => one.began >= began));
  const [reads, writes] = ['read', 'write'].map((kind) => healthy.filter((one) => one.kind === kind));
  const hasFailed = ({ version }: Operation): boolean => version === undefined;
  const until = mended - began > 5000 ? mended : ended;
  const rate = (times: number[]): number =>
    times.filter((time) => time >= began && time < until).length / ((until - began) / 1000);
  const secondsUntilAllPass = (operations: Operation[], share: number): number => {
    const seconds = Array.from({ length: Math.ceil((ended - mended) / 1000) }, (_, second) =>
      operations.filter((one) => Math.floor((one.began - mended) / 1000) === second),
    );
    const last = seconds.findLastIndex((some) => some.filter(hasFailed).length > share * some.length);
    return last >= 0 && last >= seconds.length - 2 ? Infinity : last + 1;
  };
  const took = (one: Operation): number => one.ended - one.began;
  return {
    reads: reads.length,
    failed: reads.filter(hasFailed).length,
    successRate: rate(reads.filter((read) => !hasFailed(read)).map((read) => read.began)),
    originRate: rate(calls),
    ...oldAnswers(all.flat()),
    rejected: writes.filter(hasFailed).length,
    recovery: secondsUntilAllPass(reads, 0.01),
    confirming: secondsUntilAllPass(writes, 0),
    slowestReadMs: reads.reduce((most, read) => Math.max(most, took(read)), 0),
    medianInvalidateMs: median(writes.filter((write) => write.began >= began + 5000).map(took)),
  };
}

function oldAnswers(operations: Operation[]): Pick<Result, 'unsafe' | 'labelled'> {
  const confirmed = new Map<number, Operation[]>();
  for (const write of operations.filter(({ kind, version }) => kind === 'write' && version !== undefined)) {
    confirmed.set(write.id, [...(confirmed.get(write.id) ?? []), write]);
  }
  const counts = { unsafe: 0, labelled: 0 };
  for (const { kind, id, began, version, behindMs } of operations) {
    if (kind !== 'read' || version === undefined) continue;
    const missed = confirmed.get(id)?.filter((write) => (write.version as number) > version && write.ended < began);
    if (missed?.length)
      counts[missed.every((write) => began - write.ended <= (behindMs ?? 0)) ? 'labelled' : 'unsafe']++;
  }
  return counts;
}
