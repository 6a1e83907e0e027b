/** The running totals in `cache.stats()`. */
export function createCounters() {
  return {
    /** Operations sent, of which some failed or met their deadline. */
    commands: 0,
    failures: 0,
    timeouts: 0,
    /** Operations not sent, because the breaker was open. */
    refused: 0,
    /** Renewals that came after the lease had run out. */
    lapses: 0,
    /** Epochs that this process has joined. */
    epochs: 0,
    /** Times that it fell behind the log's retention and dropped its memory. */
    gaps: 0,
    /** Times that it gave up its memory for a while, because writers kept waiting for it. */
    rests: 0,
    /** Members that it waited out. */
    waitedOut: 0,
    /** Loads of other processes that it took over. */
    takeovers: 0,
    corrupt: 0,
    fenced: 0,
    oversized: 0,
    /** Entries that reconciliation looked at, and deleted. */
    scanned: 0,
    reclaimed: 0,
  };
}

export type Counters = ReturnType<typeof createCounters>;
