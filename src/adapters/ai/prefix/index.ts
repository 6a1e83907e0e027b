export { type PrefixBlock, type PrefixExecution, prefixBlocks } from './blocks.js';
export { PrefixIndex, type PrefixIndexOptions, type PrefixMatch, type PrefixStats } from './prefix-index.js';
