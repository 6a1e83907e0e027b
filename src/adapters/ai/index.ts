export * from './prefix/index.js';
export * from './rag/index.js';
export * from './responses/index.js';
export * from './semantic/index.js';
