// An instance in a process of its own. Each message names keys and the origin's value, and is answered with the reads.
import { libraries } from './libraries.js';

const [name, port] = process.argv.slice(2);
let origin: unknown;
const instance = await libraries[name].open({ port: Number(port), load: async () => origin });

process.on('message', async (request: { keys: string[]; origin: unknown }) => {
  origin = request.origin;
  process.send?.(await Promise.all(request.keys.map((key) => instance.get(key))));
});
process.on('disconnect', () => instance.close().finally(() => process.exit()));
process.send?.('ready');
