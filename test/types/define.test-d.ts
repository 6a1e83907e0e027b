import { createCache, type LoadContext } from 'safehit';
import { expectTypeOf } from 'vitest';

interface DocumentArgs {
  tenant: string;
  principal: string;
  id: number;
  locale: string;
  section?: string;
}
interface Document {
  title: string;
}
interface Current {
  generation: number;
}
declare const db: { readDocument(args: DocumentArgs, signal: AbortSignal): Promise<Document> };
declare const authority: { current(tenant: string, id: number): Promise<Current> };
declare const signal: AbortSignal;

const cache = createCache({ maxBytes: '256MB' });
const documents = cache.define({
  name: 'document',
  version: 3,
  scope: 'principal',
  key: ['id', 'locale', 'section?'],
  resource: ['id'],
  ttl: '10m',
  staleWhileRevalidate: '30s',
  staleIfError: '1h',
  load: (args: DocumentArgs, ctx) => db.readDocument(args, ctx.signal),
  tags: ({ tenant }) => [`library:${tenant}`],
  revisions: ({ tenant, id }) => authority.current(tenant, id),
});

const args = { tenant: 'acme', principal: 'u1', id: 7, locale: 'en' };
expectTypeOf(await documents.get(args, { signal, timeout: '2s' })).toEqualTypeOf<Readonly<Document>>();
expectTypeOf(await documents.getMany([args])).toEqualTypeOf<Readonly<Document>[]>();
expectTypeOf((await documents.getDetailed(args)).value).toEqualTypeOf<Readonly<Document>>();
expectTypeOf(documents.getIfFresh({ ...args, section: 'a' })).toEqualTypeOf<Readonly<Document> | undefined>();
await documents.explain(args);
await documents.invalidate({ tenant: 'acme', id: 7 });
await documents.invalidate({ tenant: 'acme', id: '7' });
await documents.invalidateAll();
await documents.invalidateAll({ tenant: 'acme' });
await cache.invalidate({ tags: ['library:acme'] });
await cache.invalidate({ tenant: 'acme', principal: 'u1' });

// @ts-expect-error The tenant is missing.
documents.get({ principal: 'u1', id: 7, locale: 'en' });
// @ts-expect-error A field is outside the key.
documents.get({ tenant: 'acme', principal: 'u1', id: 7, locale: 'en', ownerId: 1 });
const filtered = { ...args, ownerId: 1 };
// @ts-expect-error So it is in a variable.
documents.get(filtered);
// @ts-expect-error A field has the wrong type.
documents.get({ ...args, id: '7' });
// @ts-expect-error The resource is incomplete.
documents.invalidate({ tenant: 'acme' });
// @ts-expect-error A principal needs its tenant.
cache.invalidate({ principal: 'u1' });

const base = { name: 'n', ttl: '1m' } as const;
const byId = (args: { id: number }) => args.id;
// @ts-expect-error The loader reads `locale`, which the key lacks.
cache.define({ ...base, scope: 'principal', key: ['id', 'section?'], load: (args: DocumentArgs) => args.id });
// @ts-expect-error The loader reads the optional `section`, which the key lacks.
cache.define({ ...base, scope: 'principal', key: ['id', 'locale'], load: (args: DocumentArgs) => args.id });
// @ts-expect-error The loader reads `principal`, which the scope lacks.
cache.define({ ...base, scope: 'tenant', key: ['id', 'locale', 'section?'], load: (args: DocumentArgs) => args.id });
// @ts-expect-error The loader needs a field that the key lets callers leave out.
cache.define({ ...base, scope: 'public', key: ['id?'], load: byId });
// @ts-expect-error There is no default scope.
cache.define({ ...base, key: ['id'], load: byId });
// @ts-expect-error The resource is not in the key.
cache.define({ ...base, scope: 'public', key: ['id'], resource: ['slug'], load: byId });
// @ts-expect-error A duration needs a unit.
cache.define({ ...base, scope: 'public', key: ['id'], ttl: '5', load: byId });

// @ts-expect-error The authority must answer something.
cache.define({ ...base, scope: 'public', key: ['id'], load: byId, revisions: async () => {} });

// The scope and the key demand their fields even of a loader that ignores them.
const prices = cache.define({ ...base, scope: 'tenant', key: ['id', 'generation'], load: byId });
prices.get({ tenant: 'acme', id: 1, generation: 41 });
// @ts-expect-error The tenant is missing.
prices.get({ id: 1, generation: 41 });
// @ts-expect-error The generation is missing.
prices.get({ tenant: 'acme', id: 1 });

const settings = cache.define({ ...base, scope: 'public', key: [], load: () => ({ dark: true }) });
expectTypeOf(await settings.get({})).toEqualTypeOf<{ readonly dark: boolean }>();

const tokens = cache.define({
  ...base,
  scope: 'tenant',
  key: [],
  load: async ({ tenant }: { tenant: string }, ctx: LoadContext<{ secret: string }, string>) => {
    expectTypeOf(ctx.previous).toEqualTypeOf<string | undefined>();
    expectTypeOf(await ctx.get(prices, { tenant, id: 1, generation: 1 })).toEqualTypeOf<number>();
    return ctx.context.secret;
  },
  authorize: (_args, value, context) => value === context.secret,
});
tokens.get({ tenant: 'acme' }, { context: { secret: 's' } });
// @ts-expect-error A declared context is required.
tokens.get({ tenant: 'acme' });

const report = { ...base, scope: 'public', key: [], load: () => ({ rows: [{ total: 1 }] }) } as const;
const shared = await cache.define(report).get({});
// @ts-expect-error Callers share the rows.
shared.rows.sort();
// @ts-expect-error At every depth.
shared.rows[0].total = 2;
(await cache.define({ ...report, values: 'copy' }).get({})).rows.sort();
// @ts-expect-error Tags reach into every tenant.
cache.invalidate({ tenant: 'acme', tags: ['library'] });

interface User {
  id: number;
  roles: string[];
}
declare const usersById: (ids: number[]) => Promise<User[]>;
const users = cache.define({
  ...base,
  scope: 'public',
  key: ['id'],
  load: async ({ id }: { id: number }): Promise<User | null> => (await usersById([id]))[0] ?? null,
  loadMany: (list) => usersById(list.map(({ id }) => id)),
  keyOf: (user) => user.id,
  revisionsMany: (list) => new Map(list.map(({ id }) => [id, 1])),
});
cache.define({
  ...base,
  scope: 'public',
  key: [],
  async load(_args: object, ctx) {
    for (const user of await usersById([1])) ctx.prime(users, { id: user.id }, user);
    // @ts-expect-error That is no user.
    ctx.prime(users, { id: 1 }, 'text');
    return (await ctx.getMany(users, [{ id: 1 }]))[0]?.roles;
  },
});
