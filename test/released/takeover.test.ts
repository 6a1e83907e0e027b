// Fill leases between the last release and today's code.
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { createNode, DOC, startFleet } from '../redis/fleet.fixture.js';
import { until } from '../servers/redis.js';
import { buildRelease } from './build.fixture.js';

let release: Awaited<ReturnType<typeof buildRelease>>;

beforeAll(async () => {
  release = await buildRelease();
});
afterAll(() => release?.remove());

describe.concurrent('a load that hangs', () => {
  test.for(['the release', "today's code"])('in %s is taken over by the other, and fenced', async (sick, context) => {
    const { redis, origin } = await startFleet(context);
    const options = { store: { url: redis.url }, definition: { loadTimeout: '1h' } };
    const nodes = [createNode(context, origin, { ...options, build: release }), createNode(context, origin, options)];
    const [holder, heir] = sick === 'the release' ? nodes : nodes.toReversed();
    await Promise.all(nodes.map((node, id) => node.warm({ tenant: 'acme', id })));
    const { loads } = origin;
    const finish = origin.hold();
    const late = holder.docs.getDetailed(DOC);
    await until('the load', () => origin.loads > loads);
    origin.gate = undefined;
    origin.version++;
    expect(await heir.version()).toBe(2);
    finish();
    expect((await late).notStored).toBeDefined();
    expect(await holder.version()).toBe(2);
  });
});
