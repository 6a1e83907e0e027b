import { expect, test } from 'vitest';
import { checkManifest } from '../manifest/parse.js';
import { runLab } from '../run.js';
import { bundledWorkload } from './bundled.js';

async function failuresWith(change: object): Promise<string[]> {
  const workload = bundledWorkload();
  const configs = workload.configs.map((config) => ({ ...config, ...change }));
  const { assertions } = await runLab(checkManifest({ ...workload, configs }));
  return assertions.filter(({ passed }) => !passed).map(({ id }) => id.split('.')[0]);
}

test('every assertion passes', async () => {
  expect(await failuresWith({})).toEqual([]);
});

test('each of the 17 faults has a labelled claim and a negative control', () => {
  const { assertions = [] } = bundledWorkload();
  for (let fault = 1; fault <= 17; fault++) {
    const own = assertions.filter(({ id }) => id.startsWith(`fault-${fault}.`));
    expect(
      own.some(({ negativeControl }) => negativeControl),
      `fault ${fault}`,
    ).toBe(true);
    expect(
      own.some(({ negativeControl, evidence }) => evidence && !negativeControl),
      `fault ${fault}`,
    ).toBe(true);
  }
});

test.each([
  [{ singleflight: false, sharedStore: false }, [1]],
  [{ completeIdentity: false, validateOnRead: false }, [2, 3, 6, 7, 9, 11, 14]],
  [{ policy: 'lru' }, [4, 17]],
  [{ leaseFencing: false, stallUnfenced: true }, [5]],
  [{ semanticMode: 'unsafe' }, [8]],
  [{ validatePayload: false }, [10]],
  [{ trustLastEvent: true }, [12]],
  [{ sharedStore: false }, [13, 14]],
  [{ loadTimeoutMs: 10_000 }, [15]],
  [{ omitFromKey: ['variant'] }, [16]],
])('with %j in every config, the faults %j fail', async (change, faults) => {
  expect(await failuresWith(change)).toEqual(expect.arrayContaining(faults.map((fault) => `fault-${fault}`)));
});
