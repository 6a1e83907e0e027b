import type { Detailed } from '../../core/model/decision.js';
import { LEASE_MS } from '../../fleet/timing.js';
import { formatCount } from '../report/numbers.js';
import { SimulatedServer } from '../simulation/server.js';
import { simulatedStore } from '../simulation/store.js';
import type { Answer, Asking } from './answer.js';
import { Authority } from './authority.js';
import { LabClock, stepByStep } from './lab-clock.js';
import type { Plan } from './manifest/plan.js';
import { badManifest, quoted } from './manifest/problems.js';
import { type Config, type LabEvent, MAX_CONCURRENT, type RequestEvent } from './manifest/schema.js';
import { Origin } from './origin.js';
import type { ConfigResult } from './results.js';
import { Service } from './service.js';
import { Tally } from './tally.js';

/** Hears how many requests have been answered, now and then. */
export type OnProgress = (answered: number) => void;

const STEPS_PER_PROGRESS = 4096;
const REQUESTS_PER_STEP = 64;
const MAX_LOADS = 500_000;
/** Processes on a store start this long before the first event: a new epoch confirms nothing for a lease. */
const JOINING_MS = 2 * LEASE_MS;

/** Plays a manifest's events to one config, from the resources' initial state. */
export class Replay {
  private readonly clock = new LabClock();
  private readonly server = new SimulatedServer(this.clock);
  private readonly authority: Authority;
  private readonly origin: Origin;
  private readonly tally: Tally;
  private readonly services: Service[];
  private played = 0;
  private requestEvents = 0;
  /** Reads, event deliveries and reconciliations under way. */
  private pending = 0;
  private reconciled = 0;
  private steps = 0;

  constructor(
    private readonly plan: Plan,
    private readonly config: Config,
    private readonly onProgress: OnProgress,
  ) {
    this.authority = new Authority(plan);
    this.origin = new Origin(this.clock, plan, config);
    this.tally = new Tally(plan, config);
    const store = config.sharedStore ? simulatedStore(this.server) : undefined;
    const world = { clock: this.clock, authority: this.authority, origin: this.origin, store };
    this.services = Array.from({ length: config.processes ?? 1 }, () => new Service(config, world));
  }

  async run(): Promise<ConfigResult> {
    const { config, tally, services, origin } = this;
    await stepByStep(() => this.step(), config.sharedStore === true);
    if (this.pending > 0) throw new Error(`The engine left ${this.pending} calls unanswered.`);

    const events = services.map((service) => service.events.stats());
    const metrics = tally.metrics(
      origin,
      services.map(({ cache }) => cache.stats()),
      {
        eventsApplied: events.reduce((all, { applied }) => all + applied, 0),
        eventsIgnored: events.reduce((all, { ignored }) => all + ignored, 0),
        reconciled: this.reconciled,
      },
    );
    return { config, metrics, outcomes: tally.outcomes, cohorts: tally.cohorts };
  }

  /** Goes on until promises have to settle. Returns `false` at the end. */
  private step(): boolean {
    const { clock, config } = this;
    const { events } = this.plan;
    for (let batched = 0; batched < REQUESTS_PER_STEP; batched++) {
      const event = events.at(this.played);
      // The engine's background timers would go on for ever.
      if (event === undefined) return batched > 0 || ((this.pending > 0 || this.origin.running > 0) && clock.step());
      // The clock starts with the first event, so that times since 1970 lose no precision.
      const at = event.at - events[0].at + (config.sharedStore ? JOINING_MS : 0);
      if (clock.stepTowards(at, event.kind === 'request')) return true;
      this.played++;
      const { calls } = this.origin;
      this.play(event);
      // With no store, a read that starts no load is decided when the call returns: only the news of it is yet to come.
      if (config.sharedStore || event.kind !== 'request' || this.origin.calls > calls) return true;
    }
    return true;
  }

  private play(event: LabEvent): void {
    switch (event.kind) {
      case 'request':
        this.request(event);
        break;
      case 'mutate':
        this.authority.mutate(event.resourceId, event.patch);
        break;
      case 'outage-start':
      case 'outage-end':
        this.origin.isDown = event.kind === 'outage-start';
        break;
      case 'crash-next-fill':
        this.authority.row(event.resourceId).crashesNext = true;
        break;
      case 'poison':
        this.serviceFor(event).poison(event);
        break;
      case 'revision-event':
        this.track(this.serviceFor(event).hear(event));
        break;
      case 'reconcile':
        for (const service of this.services) this.track(this.reconcile(service));
        break;
      case 'evict-shared':
        this.server.evictEntries();
        break;
      case 'message-loss-start':
      case 'message-loss-end':
        this.server.dropMessages = event.kind === 'message-loss-start';
        break;
    }
  }

  private serviceFor({ process = 0 }: { process?: number | undefined }): Service {
    return this.services[process % this.services.length];
  }

  private request(event: RequestEvent): void {
    const { clock, tally } = this;
    this.pending += event.count;
    this.checkCrowd(event);
    const index = this.requestEvents++;
    const row = this.authority.rows[this.plan.resourceOf[index]];
    const cohort = tally.cohorts[this.plan.cohortOf[index]];
    const asking: Asking = { event, index, cohort, row, truth: row.current, askedAt: clock.now(), beganLoad: false };
    const service = this.serviceFor(event);
    let joined = false;
    const answered = (detailed: Detailed<Answer>): void => {
      if (detailed.layer === 'memory' && (joined || detailed.outcome === 'stale-if-error')) service.fellBack();
      const waits = joined || this.config.sharedStore;
      tally.answered(asking, detailed, waits ? clock.now() : asking.askedAt);
      this.finish();
    };
    const failed = (error: Error): void => {
      if (!('code' in error)) throw error;
      tally.failed(asking, String(error.code), this.config.singleflight && !asking.beganLoad, clock.now());
      asking.beganLoad = false;
      this.finish();
    };
    const { waiters } = service;
    for (let sent = 0; sent < event.count; sent++) service.read(asking).then(answered, failed);
    joined = service.waiters > waiters;
  }

  /** Beyond these limits the process would run out of heap: a waiter takes about 2 KB of it, and a load 5. */
  private checkCrowd({ id, count }: RequestEvent): void {
    const loads = this.origin.running + (this.config.singleflight ? 1 : count);
    if (this.pending <= MAX_CONCURRENT && loads <= MAX_LOADS) return;
    const excess = loads > MAX_LOADS ? `${formatCount(MAX_LOADS)} loads` : `${formatCount(MAX_CONCURRENT)} requests`;
    const where = `In the config ${quoted(this.config.id)}, with the request ${quoted(id)}`;
    throw badManifest(`${where}, over ${excess} could be under way at once; spread them in time.`);
  }

  private async reconcile(service: Service): Promise<void> {
    const repaired = await service.reconcile();
    this.reconciled += repaired;
  }

  private track(work: Promise<void>): void {
    this.pending++;
    void work.then(() => this.finish());
  }

  private finish(): void {
    this.pending--;
    if (++this.steps % STEPS_PER_PROGRESS === 0) this.onProgress(this.tally.finished);
  }
}
