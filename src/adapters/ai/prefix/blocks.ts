import { createHash } from 'node:crypto';
import { checkCount, checkOptionNames, invalidOption } from '../../../core/port.js';
import { SafehitError } from '../../../index.js';

/** Everything besides the tokens that decides whether a model's state for a prefix can be used again. */
export interface PrefixExecution {
  modelRevision: string;
  tokenizerRevision: string;
  chatTemplateRevision: string;
  /** Keeps apart callers who must not share, such as tenants. It has no default: `null` shares with everyone. */
  cacheSalt: string | null;
  adapterRevision?: string | undefined;
  positionEncodingRevision?: string | undefined;
  quantizationRevision?: string | undefined;
  /** A digest of the request's images, audio and other inputs that its token ids only stand in for. */
  multimodalInputHash?: string | undefined;
  /** Needed with `multimodalInputHash`. */
  multimodalProcessorRevision?: string | undefined;
}

/** One block of a prompt. Its id stands for its own tokens and for every token before it. */
export interface PrefixBlock {
  readonly id: string | number;
  /** How many tokens the block itself holds. */
  readonly tokens: number;
}

/** Part of every id. Change it with any change to what is hashed. */
const FORMAT = 'safehit-prefix-1';
const REQUIRED = ['modelRevision', 'tokenizerRevision', 'chatTemplateRevision', 'cacheSalt'] as const;
const OPTIONAL = [
  'adapterRevision',
  'positionEncodingRevision',
  'quantizationRevision',
  'multimodalInputHash',
  'multimodalProcessorRevision',
] as const;
const FIELDS = [...REQUIRED, ...OPTIONAL];
const DIGEST_BYTES = 32;

/** Each field has a fixed place in a JSON array, so no value of one field can pass for another's. */
function rootDigest(execution: PrefixExecution, blockSize: number): Buffer {
  checkOptionNames(execution, FIELDS, 'prefixBlocks: the execution');
  const values = FIELDS.map((field, place) => {
    const value = execution[field];
    if (typeof value === 'string' && value !== '') return value;
    if (field === 'cacheSalt' ? value === null : value === undefined && place >= REQUIRED.length) return null;
    const orNull = field === 'cacheSalt' ? ', or null to share with everyone' : '';
    throw invalidOption(`prefixBlocks: ${field}`, `a non-empty string${orNull}`);
  });
  if (execution.multimodalInputHash !== undefined && execution.multimodalProcessorRevision === undefined) {
    throw invalidOption('prefixBlocks: multimodalProcessorRevision', 'given along with multimodalInputHash');
  }
  return createHash('sha256')
    .update(JSON.stringify([FORMAT, blockSize, ...values]))
    .digest();
}

/**
 * Cuts a prompt into blocks with chained SHA-256 ids. Two blocks have one id only if the execution, the block size
 * and all the tokens up to their ends are the same. The last block may be short.
 *
 * @example
 * const blocks = prefixBlocks(tokenIds, {
 *   modelRevision: 'm-7', tokenizerRevision: 't-2', chatTemplateRevision: 'c-1', cacheSalt: tenant,
 * }, { blockSize: 16 });
 */
export function prefixBlocks(
  tokenIds: ArrayLike<number>,
  execution: PrefixExecution,
  options: { blockSize?: number } = {},
): (PrefixBlock & { readonly id: string })[] {
  checkOptionNames(options, ['blockSize'], 'prefixBlocks');
  const blockSize = checkCount(options.blockSize ?? 16, 'prefixBlocks: blockSize');
  if (typeof tokenIds !== 'object' || !Number.isSafeInteger(tokenIds?.length)) {
    throw new SafehitError('SAFEHIT_INVALID_KEY', 'prefixBlocks takes an array of token ids. Tokenize the text first.');
  }
  // The parent's digest, then this block's tokens.
  const input = Buffer.allocUnsafe(DIGEST_BYTES + 4 * Math.min(blockSize, tokenIds.length));
  const view = new DataView(input.buffer, input.byteOffset + DIGEST_BYTES);
  rootDigest(execution, blockSize).copy(input);

  const blocks: { id: string; tokens: number }[] = [];
  for (let start = 0; start < tokenIds.length; start += blockSize) {
    const tokens = Math.min(blockSize, tokenIds.length - start);
    for (let offset = 0; offset < tokens; offset++) {
      const token = tokenIds[start + offset];
      if (typeof token !== 'number' || token >>> 0 !== token) {
        const problem = `token ${start + offset} is not a whole number from 0 to 4294967295`;
        throw new SafehitError('SAFEHIT_INVALID_KEY', `prefixBlocks: ${problem}.`);
      }
      view.setUint32(4 * offset, token, true);
    }
    const id = createHash('sha256')
      .update(tokens === blockSize ? input : input.subarray(0, DIGEST_BYTES + 4 * tokens))
      .digest('hex');
    input.write(id, 'hex');
    blocks.push({ id, tokens });
  }
  return blocks;
}
