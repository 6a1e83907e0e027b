import type { ProxyDecision, Report } from '../../../adapters/http/proxy/report.js';
import type { Family, Sample } from './exposition.js';

const BUCKETS_MS = [1, 5, 25, 100, 250, 1000, 2500, 10_000, 60_000, Infinity];

class Totals {
  /** Requests by the first digit of their status. */
  readonly classes = new Float64Array(10);
  readonly buckets = new Float64Array(BUCKETS_MS.length);
  bytes = 0;
  durationMs = 0;
}

/** Counts requests by the cache's decision. Nothing that a client writes becomes a label. */
export class Traffic {
  private readonly byDecision = new Map<ProxyDecision, Totals>();

  count({ decision, status, bytes, durationMs }: Report): void {
    let totals = this.byDecision.get(decision);
    if (totals === undefined) {
      totals = new Totals();
      this.byDecision.set(decision, totals);
    }
    let bucket = 0;
    while (durationMs > BUCKETS_MS[bucket]) bucket++;
    totals.buckets[bucket]++;
    totals.classes[Math.floor(status / 100)]++;
    totals.bytes += bytes;
    totals.durationMs += durationMs;
  }

  families(): Family[] {
    const all = [...this.byDecision];
    return [
      {
        name: 'safehit_proxy_requests_total',
        type: 'counter',
        help: "Requests, by the cache's decision and the class of their status.",
        samples: all.flatMap(([decision, { classes }]) =>
          [...classes].flatMap((value, digit) =>
            value > 0 ? { value, labels: { decision, status: `${digit}xx` } } : [],
          ),
        ),
      },
      {
        name: 'safehit_proxy_response_bytes_total',
        type: 'counter',
        help: 'Bytes of response bodies.',
        samples: all.map(([decision, { bytes }]) => ({ value: bytes, labels: { decision } })),
      },
      {
        name: 'safehit_proxy_request_duration_seconds',
        type: 'histogram',
        help: "From a request's head to its response's last byte.",
        samples: all.flatMap(([decision, totals]) => histogram(decision, totals)),
      },
    ];
  }
}

function histogram(decision: ProxyDecision, { buckets, durationMs }: Totals): Sample[] {
  let count = 0;
  const cumulative = BUCKETS_MS.map((ms, bucket) => {
    count += buckets[bucket];
    return { suffix: '_bucket', value: count, labels: { decision, le: ms === Infinity ? '+Inf' : ms / 1000 } };
  });
  return [
    ...cumulative,
    { suffix: '_sum', value: durationMs / 1000, labels: { decision } },
    { suffix: '_count', value: count, labels: { decision } },
  ];
}
