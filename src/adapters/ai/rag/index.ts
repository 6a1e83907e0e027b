export type {
  Rag,
  RagAnswer,
  RagChunk,
  RagLayer,
  RagOptions,
  RagQuestion,
  RagRejection,
  RagResult,
  RagRevision,
  RagRevisions,
  RagStats,
  RagStepContext,
} from './options.js';
export { defineRag } from './rag.js';
