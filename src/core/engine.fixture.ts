import { afterEach } from 'vitest';
import { createCache } from '../index.js';
import { VirtualClock } from '../testing/index.js';
import { checkInvariants } from './memory/invariants.fixture.js';

const caches = [];
afterEach(() => {
  for (const cache of caches.splice(0)) checkInvariants(cache);
});

export const acme = { tenant: 'acme', id: 1 };

export const httpError = (status, more = {}) => Object.assign(new Error(`status ${status}`), { status, ...more });

/** A cache on the virtual clock. Its invariants are checked when the test ends. */
export function testCache(options = {}) {
  const clock = new VirtualClock();
  const cache = createCache({ clock, ...options });
  caches.push(cache);
  const define = (definition) => cache.define({ name: 'doc', scope: 'tenant', key: ['id'], ttl: '1m', ...definition });
  return { clock, cache, define };
}

/** A definition whose loads answer `v1`, `v2`, ... at once, or whatever `origin.answer` is set to make. */
export function withOrigin(definition = {}, options = {}) {
  const made = testCache(options);
  const origin = { calls: 0, answer: (_args, _ctx): unknown => `v${origin.calls}` };
  const load = async (args, ctx) => {
    origin.calls++;
    return origin.answer(args, ctx);
  };
  const fail = (error) => {
    origin.answer = () => Promise.reject(error);
  };
  return { ...made, origin, fail, docs: made.define({ load, ...definition }) };
}

/** A definition whose loads wait in `loads` until the test ends them. */
export function withHeldLoads(definition = {}, options = {}) {
  const made = testCache(options);
  const loads = [];
  const load = (args, ctx) => new Promise((resolve, reject) => loads.push({ args, ctx, resolve, reject }));
  const docs = made.define({ load, ...definition });
  const prime = async (value, args = acme) => {
    const read = docs.get(args);
    await made.clock.settle();
    loads.pop().resolve(value);
    await read;
  };
  return { ...made, loads, docs, prime };
}

/** How a promise ended, as a value: its result, or its error's code or status. */
export const ending = (promise) => promise.catch((error) => error.code ?? error.status ?? error.message);

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
