import * as crypto from 'node:crypto';

type Digest = (text: string, encoding: 'base64url' | 'hex') => string;

/** `crypto.hash` is twice as fast, and came with Node 20.12. */
const sha256: Digest =
  'hash' in crypto
    ? (text, encoding) => crypto.hash('sha256', text, encoding)
    : (text, encoding) => (crypto as typeof import('node:crypto')).createHash('sha256').update(text).digest(encoding);

/** 132 bits of base64url. */
const LENGTH = 22;

/** Every hash that leaves the process: SHA-256, or HMAC-SHA-256 under the secret. A letter keeps their uses apart. */
export class Hashes {
  readonly fingerprint: string;
  private readonly digest: Digest;
  private readonly salt: string;

  constructor(salt: string, secret: string | undefined) {
    this.salt = JSON.stringify(salt);
    const key = secret === undefined ? undefined : crypto.createSecretKey(secret, 'utf8');
    this.digest = key ? (text, encoding) => crypto.createHmac('sha256', key).update(text).digest(encoding) : sha256;
    this.fingerprint = this.digest(`f${this.salt}`, 'base64url').slice(0, LENGTH);
  }

  key(identity: string): string {
    // UTF-8 turns every lone surrogate into the same bytes, which would merge identities.
    const text = LONE_SURROGATE.test(identity)
      ? `K${this.salt}${JSON.stringify(identity)}`
      : `k${this.salt}${identity}`;
    return this.digest(text, 'base64url').slice(0, LENGTH);
  }

  /** In [1, 2^52). */
  tag(text: string): number {
    return Number.parseInt(this.digest(`t${this.salt}${text}`, 'hex').slice(0, 13), 16) || 1;
  }

  /** Binds an entry's text to the key that it is stored under. */
  check(key: string, text: string): string {
    return this.digest(`c${key}${text}`, 'base64url').slice(0, LENGTH);
  }

  /** A cipher key that only someone who knows the identity can derive. */
  cipherKey(identity: string): Buffer {
    return Buffer.from(this.digest(`e${this.salt}${identity}`, 'hex'), 'hex');
  }
}

const LONE_SURROGATE = /\p{Surrogate}/u;
