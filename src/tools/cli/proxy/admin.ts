import { createServer, type Server } from 'node:http';
import { EXPOSITION_TYPE, expose, type Family } from './exposition.js';

export interface Health {
  readonly status: 'ready' | 'draining';
  /** A store that is down costs only hits, so it is reported and fails no check. */
  readonly store: string | undefined;
}

export interface Watched {
  health(): Health;
  families(): Family[];
}

/** Health and metrics. They have a port of their own, so that every path on the proxy's port is the origin's. */
export function adminServer(watched: Watched): Server {
  return createServer(({ method, url = '' }, res) => {
    const answer = (status: number, type: string, body: string): void =>
      void res.writeHead(status, { 'content-type': type, 'cache-control': 'no-store' }).end(body);
    const [path] = url.split('?', 1);
    if (method !== 'GET' && method !== 'HEAD') {
      res.setHeader('allow', 'GET, HEAD');
      answer(405, 'text/plain', 'Use GET.\n');
    } else if (path === '/metrics') {
      answer(200, EXPOSITION_TYPE, expose(watched.families()));
    } else if (path === '/healthz' || path === '/readyz') {
      const health = watched.health();
      const fails = path === '/readyz' && health.status !== 'ready';
      answer(fails ? 503 : 200, 'application/json', `${JSON.stringify(health)}\n`);
    } else {
      answer(404, 'text/plain', 'This port has /healthz, /readyz and /metrics.\n');
    }
  });
}
