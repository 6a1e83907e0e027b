import { once } from 'node:events';
import type { Server } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { type LiveSettings, ProxyServer } from '../../../adapters/http/proxy/server.js';
import type { Cache } from '../../../cache.js';
import { AccessLog, STANDARD_OUTPUT } from './access-log.js';
import { adminServer, type Health } from './admin.js';
import { type Config, checkReloadable } from './config.js';
import { cacheFamilies, type Family } from './exposition.js';
import { Traffic } from './traffic.js';

/** A proxy with what its operator sees of it: the access log, health and metrics. */
export class ProxyService {
  private readonly proxy: ProxyServer;
  private readonly admin: Server = adminServer(this);
  private readonly log = new AccessLog(throttled('the access log cannot be written'));
  private readonly traffic = new Traffic();
  private status: Health['status'] = 'ready';
  private isConfigCurrent = true;

  constructor(
    private readonly cache: Cache,
    private config: Config,
  ) {
    const isWatched = config.adminPort !== undefined;
    this.proxy = new ProxyServer(cache, {
      ...liveSettings(config),
      origin: new URL(config.origin),
      timeoutMs: config.timeout,
      name: config.name,
      maxBodyBytes: config.maxBody,
      maxTransitBytes: config.maxTransit,
      maxLoads: config.maxLoads,
      serveDisconnectedMs: config.serveDisconnected,
      onError: throttled('a request to the origin failed'),
      onReport: (report) => {
        if (isWatched) this.traffic.count(report);
        this.log.write(report);
      },
    });
  }

  get logsToOutput(): boolean {
    return this.config.accessLog === STANDARD_OUTPUT;
  }

  /** Gives the URLs that it listens at. Call `stop` even if it rejects. */
  async start(): Promise<{ proxy: string; admin: string | undefined }> {
    const { port, host, adminPort, adminHost, accessLog } = this.config;
    this.log.open(accessLog);
    const proxy = urlOf(await this.proxy.listen(port, host));
    if (adminPort === undefined) return { proxy, admin: undefined };
    await once(this.admin.listen(adminPort, adminHost), 'listening');
    return { proxy, admin: urlOf(this.admin.address() as AddressInfo) };
  }

  /** Takes all of the configuration that `read` gives, or throws and takes none. Either way the log is reopened. */
  reload(read: () => Config): void {
    this.isConfigCurrent = false;
    try {
      const next = read();
      checkReloadable(this.config, next);
      this.log.open(next.accessLog);
      this.proxy.reconfigure(liveSettings(next));
      this.config = next;
      this.isConfigCurrent = true;
    } catch (error) {
      this.log.open(this.config.accessLog);
      throw error;
    }
  }

  async stop(): Promise<void> {
    this.status = 'draining';
    await this.proxy.drain(this.config.drain);
    this.admin.close().closeAllConnections();
    await this.log.close();
  }

  health(): Health {
    return { status: this.status, store: this.cache.stats().store?.state };
  }

  families(): Family[] {
    const one = (name: string, type: Family['type'], help: string, value: number): Family => {
      return { name, type, help, samples: [{ value }] };
    };
    const { userCPUTime, systemCPUTime, maxRSS } = process.resourceUsage();
    return [
      ...this.traffic.families(),
      one('safehit_proxy_transit_bytes', 'gauge', 'Memory of responses on their way.', this.proxy.transitBytes),
      one('safehit_proxy_config_current', 'gauge', '0 if the last reload was refused.', Number(this.isConfigCurrent)),
      one('safehit_proxy_log_dropped_total', 'counter', 'Lines missing from the access log.', this.log.dropped),
      one('safehit_proxy_peak_resident_memory_bytes', 'gauge', 'The most resident memory so far.', maxRSS * 1024),
      ...cacheFamilies(this.cache),
      one('process_resident_memory_bytes', 'gauge', 'Resident memory.', process.memoryUsage.rss()),
      one('process_cpu_seconds_total', 'counter', 'User and system CPU time.', (userCPUTime + systemCPUTime) / 1e6),
    ];
  }
}

function liveSettings({ maxUpload, trustProxy, purgeToken, rules }: Config): LiveSettings {
  return { maxUploadBytes: maxUpload, trustProxy, purgeToken, rules };
}

function urlOf({ address, port }: AddressInfo): string {
  return `http://${isIPv6(address) ? `[${address}]` : address}:${port}`;
}

/** At most a line a second, so that a lasting fault does not fill the disk. */
function throttled(what: string): (error: unknown) => void {
  let quietUntil = 0;
  return (error) => {
    if (performance.now() < quietUntil) return;
    quietUntil = performance.now() + 1000;
    const { code, message } = error as NodeJS.ErrnoException;
    console.error(`safehit: ${what}: ${message || code}`);
  };
}
