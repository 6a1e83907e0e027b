// Every process of a namespace relies on the others' lease, so these are part of the protocol, not options.

/** How long an invalidator waits, on its own clock, for a lease to run out. */
export const LEASE_MS = 2000;
/** The most by which one monotonic clock may run slower than another. */
export const MAX_DRIFT = 0.1;
/** How long a member trusts a lease, on its own clock and from when it asked. */
export const TRUST_MS = LEASE_MS * (1 - MAX_DRIFT);
export const RENEW_MS = 500;

/** How long a fill lease outlives its last renewal, on the server's clock. */
export const FILL_LEASE_MS = 3000;

export const DEFAULT_TIMEOUT_MS = 500;
