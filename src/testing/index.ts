export { resetCache } from './reset.js';
export { VirtualClock, type VirtualClockOptions } from './virtual-clock.js';
