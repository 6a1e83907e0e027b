// The second argument of `fetch`, for the adapters that wrap it.

/** The options in Node, Deno and Bun that can hold a client certificate or lead to another server. */
export const CONNECTION_OPTIONS = ['dispatcher', 'client', 'tls', 'unix'];
const STANDARD_OPTIONS = [
  'body',
  'cache',
  'credentials',
  'duplex',
  'headers',
  'integrity',
  'keepalive',
  'method',
  'mode',
  'priority',
  'redirect',
  'referrer',
  'referrerPolicy',
  'signal',
];

/** The options as own properties. `fetch` also reads inherited ones and getters, which would not survive a spread. */
export function ownOptions(init: RequestInit): RequestInit {
  if (Object.getPrototypeOf(init) === Object.prototype) return init;
  const names = [...STANDARD_OPTIONS, ...CONNECTION_OPTIONS];
  for (const name in init) names.push(name);
  return Object.fromEntries(names.flatMap((name) => (name in init ? [[name, Reflect.get(init, name)]] : [])));
}
