/** Sends one command to one server. */
export type Send = (args: string[]) => Promise<unknown>;

/** A connection of our own, through any client library and to any topology. */
export interface Client {
  connect(): Promise<unknown>;
  /** False once it has given up, and only a new client will do. */
  isAlive(): boolean;
  /** Sends to the primary that holds `key`, following redirections. */
  send(key: string, args: string[]): Promise<unknown>;
  subscribe(channels: string[], listener: (message: string) => void): Promise<unknown>;
  destroy(): void;
  /** Only on Cluster. */
  readonly cluster?: {
    /** The address of the primary that holds `key`, and how many replicas it is known to have. */
    shardOf(key: string): { readonly address: string; readonly replicas: number } | undefined;
    /** Sorted. */
    addresses(): string[];
    sendTo(address: string, args: string[]): Promise<unknown>;
  };
}

/** Makes clients like the user's. */
export interface Driver {
  readonly topology: 'standalone' | 'sentinel' | 'cluster';
  /** The user's `keyPrefix`. Our clients have none, since the libraries differ in where they apply it. */
  readonly keyPrefix: string;
  create(): Client | Promise<Client>;
}
