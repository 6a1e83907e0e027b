import { formatCount } from '../../report/numbers.js';
import { badLine } from '../errors.js';
import { textLines } from './lines.js';
import type { ReadContext, Reader } from './reader.js';

/** The Common Log Format, and whatever follows it. Apache's vhost_combined puts `host:port` first. */
const ENTRY =
  /^(?:(\S+:\d+) )?\S+ \S+ [^[]+\[(\d\d\/\w{3}\/\d{4}:\d\d:\d\d):(\d\d) ([-+]\d{4})\] "((?:[^"\\]|\\.)*)" \d{3} (\d{1,15}|-)(?:\s|$)/;
/** How `safehit proxy` ends a line. It escapes spaces in what follows the quoted fields, and quotes within them. */
const DECISION = /" cache=([a-z]+) [^"]*$/;
const STORED_AS = / key=([^\s"]+)$/;
/** No size of cache would have made these hits. */
const UNCACHEABLE = new Set(['pass', 'bypass', 'local']);
const READ = /^(?:GET|HEAD) (\S+)/;

export function isAccessLogLine(text: string): boolean {
  return ENTRY.test(text);
}

/** Apache's, nginx's and the proxy's access logs. The key is the URL of a GET or HEAD, and the size the bytes sent. */
export function accessLog({ builder, notes, options }: ReadContext): Reader {
  builder.expect((['size', 'time'] as const).filter((field) => options[field] !== 'none'));
  let others = 0;
  let uncacheable = 0;
  // Parsing a date costs more than the rest of a line, so it is done once a minute.
  let last = { minute: '', zone: '', time: 0 };
  const lines = textLines((text, line) => {
    const entry = ENTRY.exec(text);
    if (entry === null) throw badLine(line, 'it is not in the common or combined log format. Mend or delete the line.');
    const [, host, minute, seconds, zone, request, size] = entry;
    const url = READ.exec(request)?.[1];
    if (url === undefined) {
      others++;
      return;
    }
    const decided = DECISION.exec(text);
    if (decided !== null && UNCACHEABLE.has(decided[1])) {
      uncacheable++;
      return;
    }
    if (minute !== last.minute || zone !== last.zone) {
      last = { minute, zone, time: Date.parse(`${minute.replaceAll('/', ' ').replace(':', ' ')} ${zone}`) };
      if (Number.isNaN(last.time)) throw badLine(line, `${minute} is not a date. Mend or delete the line.`);
    }
    if (host !== undefined) builder.key.addText(host);
    builder.key.addText((decided && STORED_AS.exec(decided[0])?.[1]) ?? url);
    builder.add(size === '-' ? 0 : Number(size), 0, last.time + Number(seconds) * 1000, 0);
  });
  return {
    ...lines,
    finish() {
      if (others > 0) notes.push(`Left out, being neither GET nor HEAD: ${formatCount(others)} of the requests.`);
      if (uncacheable > 0)
        notes.push(`Left out, being passed or bypassed by the proxy: ${formatCount(uncacheable)} of the requests.`);
    },
  };
}
