// The application's side: documents, who may read them, and a full-text index.
import MiniSearch from 'minisearch';

export interface Article {
  id: string;
  text: string;
}

export class Library {
  /** Moves with each change to the index. */
  generation = 1;
  private readonly articles = new Map<string, Article>();
  private readonly readers = new Map<string, Set<string>>();
  private readonly permissionRevisions = new Map<string, number>();
  private readonly index = new MiniSearch<Article>({ fields: ['text'] });

  /** Without `readers`, everyone may read it. */
  add(article: Article, readers?: string[]): void {
    this.articles.set(article.id, article);
    if (readers !== undefined) this.readers.set(article.id, new Set(readers));
    this.index.add(article);
    this.generation++;
  }

  /** Takes effect at once. The index, like most, hears of it later. */
  withdraw(id: string): void {
    this.articles.delete(id);
  }

  revoke(id: string, principal: string): void {
    this.readers.get(id)?.delete(principal);
    this.permissionRevisions.set(principal, this.permissionRevision(principal) + 1);
  }

  permissionRevision(principal: string): number {
    return this.permissionRevisions.get(principal) ?? 1;
  }

  mayRead(id: string, principal: string): boolean {
    return this.readers.get(id)?.has(principal) ?? true;
  }

  read(ids: string[]): Article[] {
    return ids.flatMap((id) => this.articles.get(id) ?? []);
  }

  search(terms: readonly string[]): string[] {
    const results = this.index.search({ queries: [...terms] }, { prefix: true });
    return results.slice(0, 10).map(({ id }) => id);
  }
}
