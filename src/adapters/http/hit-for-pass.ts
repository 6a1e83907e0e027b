import { type CacheRequest, Trait } from './rules/request.js';

const MOST_URLS = 1024;
const CREDENTIALS = Trait.authorization | Trait.cookie;

/**
 * The URLs for which a request lately waited on a response that it then could not have. Requests for them go to the
 * origin side by side, until one gets a response that could be stored. Those with and without credentials are told
 * apart, since a page is often private for the first and public for the second.
 */
export class HitForPass {
  private readonly keys = new Set<string>();

  has(request: CacheRequest): boolean {
    return this.keys.size > 0 && this.keys.has(keyOf(request, request.traits));
  }

  /** `traits` are those of the request that got the response. */
  add(request: CacheRequest, traits: number): void {
    this.keys.add(keyOf(request, traits));
    for (const oldest of this.keys) {
      if (this.keys.size <= MOST_URLS) break;
      this.keys.delete(oldest);
    }
  }

  delete(request: CacheRequest): void {
    this.keys.delete(keyOf(request, request.traits));
  }
}

function keyOf({ host, target }: CacheRequest, traits: number): string {
  return `${traits & CREDENTIALS} ${host} ${target}`;
}
