import { createCache } from 'safehit';

createCache().define({
  name: 'document',
  scope: 'tenant',
  key: ['id'],
  ttl: '10m',
  tags: ({ tenant }) => [`library:${tenant}`],
  load: (args: { tenant: string; id: number }, ctx) => [args.id, ctx.signal],
});
