import assert from 'node:assert/strict';
import { engineOf } from '../engine.js';
import { deadAt } from '../model/entry.js';
import { BRANCH_BYTES, PARTITION_BYTES } from './weight.js';

/** Recounts the memory store from its slots and from its index, and compares both with its running totals. */
export function checkInvariants(cache) {
  const { memory, definitions, log } = engineOf(cache);
  const counted = new Map();
  for (let slot = 0; slot < memory.slots.end; slot++) {
    const page = memory.slots.page(slot);
    const partition = page.partition(slot);
    if (partition === undefined) continue;
    assert.equal(partition.shelf.find(memory.partsAt(slot)), slot, 'the index leads to the slot');
    assert.ok(page.position(slot) <= log.position);
    assert.ok(memory.reclaimer.expiry.earliest <= deadAt(page.entry(slot)), 'no death is overlooked');
    for (const owner of [memory, partition.shelf, partition.tenant]) {
      const [entries, bytes] = counted.get(owner) ?? [0, 0];
      counted.set(owner, [entries + 1, bytes + page.bytes(slot)]);
    }
  }

  let indexBytes = 0;
  for (const { shelf, gate, fills } of definitions.values()) {
    let leaves = 0;
    let branches = 0;
    const walk = (node) => {
      if (!(node instanceof Map)) return leaves++;
      assert.ok(node.size > 0, 'no empty branch');
      branches++;
      node.forEach(walk);
    };
    for (const { root, part, tenant } of shelf.partitions.values()) {
      if (part !== undefined) assert.equal(memory.tenants.find(tenant.name), tenant);
      if (root === undefined) continue;
      walk(root);
      if (part !== undefined && !shelf.exactSizes) indexBytes += PARTITION_BYTES;
    }
    if (!shelf.exactSizes) indexBytes += branches * BRANCH_BYTES;
    assert.deepEqual([leaves, branches], [shelf.entries, shelf.trie.branches]);
    assert.deepEqual([shelf.entries, shelf.bytes], counted.get(shelf) ?? [0, 0]);
    assert.ok(gate.running >= 0 && gate.queued <= fills.count, 'no fill leaves a seat in the queue');
  }

  const indexes = new Set();
  for (const tenant of memory.tenants.values()) {
    assert.deepEqual([tenant.entries, tenant.bytes], counted.get(tenant) ?? [0, 0]);
    assert.ok(tenant.entries <= tenant.quota.maxEntries && tenant.bytes <= tenant.quota.maxBytes);
    assert.equal(tenant.holds, tenant.loads + tenant.partitions.filter(({ root }) => root !== undefined).length);
    assert.equal(tenant.residents?.order.size ?? tenant.entries, tenant.entries);
    indexes.add(tenant.index);
  }
  assert.equal(indexes.size, memory.tenants.size, 'tenants have distinct indexes');
  assert.deepEqual([memory.entries, memory.bytes - indexBytes], counted.get(memory) ?? [0, 0]);
  assert.ok(memory.entries <= memory.maxEntries && memory.bytes <= memory.maxBytes);
}
