import { createHash } from 'node:crypto';
import { Decimal } from 'decimal.js';
import type { Args } from './library.js';

const TEXT = 'The quarterly figures, with notes on what changed since the last report and why it did.';

/** A maker of values for each definition. */
export type Rows = readonly ((args: Args) => unknown)[];

/** Four shapes, each about 200 bytes as JSON. */
export const plainRows: Rows = [
  ({ tenant, id }) => ({ id, tenant, title: 'Quarterly report', body: TEXT, version: 3, labels: ['finance', 'q3'] }),
  ({ tenant, id }) => ({ id, tenant, name: 'Standing desk', description: TEXT, cents: 49_900, inStock: true }),
  ({ tenant, id }) => ({ id, tenant, email: 'reader@example.com', about: TEXT, settings: { theme: 'dark' } }),
  ({ tenant, id }) => ({ id, tenant, status: 'open', subject: 'Missing invoice', note: TEXT, assignee: null }),
];

const TOTAL = new Decimal('1249.50');

export const datedRows: Rows = [
  ({ tenant, id }) => ({
    id,
    tenant,
    note: TEXT,
    total: new Decimal(TOTAL),
    createdAt: new Date(1.7e12),
    updatedAt: new Date(1.8e12),
  }),
];

export function rowsWith(time: (ms: number) => unknown): Rows {
  return [({ tenant, id }) => ({ id, tenant, note: TEXT, createdAt: time(1.7e12), updatedAt: time(1.8e12) })];
}

export const rowsWithBytes: Rows = [({ tenant, id }) => ({ id, tenant, note: TEXT, digest: Buffer.alloc(32, 1) })];

/** About 100 KB as JSON. */
export const largeValues: Rows = [(args) => Array.from({ length: 500 }, (_, index) => plainRows[index % 4](args))];

const TENANTS = Array.from({ length: 64 }, (_, index) => `tenant-${index}`);
const PRINCIPALS = Array.from({ length: 997 }, (_, index) => `user-${index}`);
const LOCALES = ['en', 'de', 'zh'];

export function narrowArgs(key: number): Args {
  return { tenant: TENANTS[key & 63], id: key };
}

export function wideArgs(key: number): Args {
  const tenant = TENANTS[key & 63];
  return { tenant, principal: PRINCIPALS[key % PRINCIPALS.length], id: key, locale: LOCALES[key % LOCALES.length] };
}

function uuid(seed: string): string {
  return createHash('md5')
    .update(seed)
    .digest('hex')
    .replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}

export function uuidArgs(key: number): Args {
  return { tenant: uuid(`tenant${key & 63}`), id: uuid(`id${key}`) };
}

/** One tag that many entries share, and one of the entry's own. */
export function twoTags({ tenant, id }: Args): string[] {
  return [`library:${tenant}`, `document:${id}`];
}

/** Keys drawn by Zipf's law with exponent 1, the same in every process. Popular keys are not neighbours. */
export function zipfOrder(keys: number, length: number): Uint32Array {
  let state = 1;
  return new Uint32Array(length).map(() => {
    state = (state * 48_271) % 0x7fff_ffff;
    const rank = Math.floor((keys + 1) ** (state / 0x7fff_ffff)) - 1;
    return (rank * 7919) % keys;
  });
}
