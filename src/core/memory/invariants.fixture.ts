import assert from 'node:assert/strict';
import { definitionsOf } from '../definitions.js';
import { deadAt } from '../model/entry.js';

/** Recounts the memory store from its slots and from its index, and compares both with its running totals. */
export function checkInvariants(cache) {
  const definitions = definitionsOf(cache);
  const { memory, log } = definitions.engine;
  const { slots } = memory;
  const counted = new Map();
  const indexes = new Set(definitions.readers().map(({ entries }) => entries.index));
  for (const { index, parts, entry } of memory.residents()) {
    const partition = slots.owners[index.find(parts)];
    assert.deepEqual(index.partsAt(index.find(parts)), parts, 'the index leads to the slot');
    assert.ok(entry.position <= log.position);
    assert.ok(memory.reclaimer.expiry.earliest <= deadAt(entry), 'no death is overlooked');
    indexes.add(index);
    for (const owner of [memory, index, index.counters, partition.tenant]) {
      const [entries, bytes] = counted.get(owner) ?? [0, 0];
      counted.set(owner, [entries + 1, bytes + entry.bytes]);
    }
  }

  let indexBytes = 0;
  for (const index of indexes) {
    let leaves = 0;
    let branches = 0;
    const walk = (node) => {
      if (!(node instanceof Map)) return leaves++;
      assert.ok(node.size > 0, 'no empty branch');
      branches++;
      node.forEach(walk);
    };
    const branchBytes = index.bytesWith({});
    indexBytes += branchBytes;
    for (const partition of index.partitions.values()) {
      const { root, part, tenant } = partition;
      if (part !== undefined) assert.equal(memory.tenants.find(tenant.name), tenant);
      if (root !== undefined) walk(root);
      indexBytes += index.bytesWith(partition) - branchBytes;
    }
    const { now } = index.counters;
    assert.deepEqual([leaves, branches], [counted.get(index)?.[0] ?? 0, index.trie.branches]);
    assert.deepEqual([now.entries, now.bytes], counted.get(index.counters) ?? [0, 0]);
    assert.ok(now.loadsRunning >= 0 && now.loadsQueued >= 0 && now.waiters >= 0);
  }

  const tenants = [...memory.tenants.values()];
  for (const tenant of tenants) {
    assert.deepEqual([tenant.entries, tenant.bytes], counted.get(tenant) ?? [0, 0]);
    assert.ok(tenant.entries <= tenant.quota.maxEntries && tenant.bytes <= tenant.quota.maxBytes);
    assert.equal(tenant.holds, tenant.loads + tenant.partitions.filter(({ root }) => root !== undefined).length);
    assert.equal(tenant.residents?.order.size ?? tenant.entries, tenant.entries);
  }
  const flights = tenants.reduce((sum, { loads }) => sum + loads, memory.tenants.nobody.loads);
  assert.ok(cache.stats().loadsQueued <= flights, 'no flight leaves its call in the queue');
  assert.equal(new Set(tenants.map(({ index }) => index)).size, tenants.length, 'tenants have distinct indexes');
  assert.deepEqual([memory.entries, memory.bytes - indexBytes], counted.get(memory) ?? [0, 0]);
  assert.ok(memory.entries <= memory.maxEntries && memory.bytes <= memory.maxBytes);
}
