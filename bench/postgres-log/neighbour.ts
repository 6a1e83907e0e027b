// A process of members that only acknowledge. It ends with its parent.
import { openMember } from './member.js';

const [url, namespace, count] = process.argv.slice(2);
process.on('disconnect', () => process.exit());
for (let i = 0; i < Number(count); i++) await openMember(url, namespace);
process.send?.('ready');
