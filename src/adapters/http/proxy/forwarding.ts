// What of a client's request goes to the origin.
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { endToEnd } from '../rules/fields.js';
import { FORWARDING } from '../rules/request.js';

/** Claims about the client or the URL that only a proxy may make. */
function isClaim(name: string): boolean {
  return name.startsWith('x-forwarded-') || name === 'x-real-ip' || FORWARDING.includes(name);
}

/**
 * The fields that the origin gets, and by which its response is stored: the two must be the same, or a client could
 * have one thing stored under the name of another. They come from `headers`, in which Node has settled duplicates.
 */
export function forwardedFields(req: IncomingMessage, trustProxy: boolean): IncomingHttpHeaders {
  const { headers } = req;
  const fields: IncomingHttpHeaders = endToEnd(headers);
  for (const name of Object.keys(fields)) {
    // CGI-style servers read `x_forwarded_host` as `x-forwarded-host`.
    const dashed = name.replaceAll('_', '-');
    if (isClaim(dashed) && !(trustProxy && dashed === name)) delete fields[name];
  }
  // Node has answered it already.
  delete fields.expect;
  // `Connection` must not be able to remove the host or the framing.
  if (headers.host !== undefined) fields.host = headers.host;
  if (headers['transfer-encoding'] !== undefined) fields['transfer-encoding'] = 'chunked';
  else if (headers['content-length'] !== undefined) fields['content-length'] = headers['content-length'];
  fields['x-forwarded-for'] = [fields['x-forwarded-for'], req.socket.remoteAddress].filter(Boolean).join(', ');
  return fields;
}

/** Whether a client names its own address, which could select the variant of someone who has that address. */
export function claimsAddress({ headers }: IncomingMessage): boolean {
  return headers['x-forwarded-for'] !== undefined || headers['x-real-ip'] !== undefined;
}
