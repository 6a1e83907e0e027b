import * as crypto from 'node:crypto';
import * as zlib from 'node:zlib';

type Digest = (text: string, encoding: 'base64url' | 'hex') => string;

/** `crypto.hash` is twice as fast, and came with Node 20.12. */
const { hash } = crypto as Partial<typeof crypto>;
const sha256: Digest = hash
  ? (text, encoding) => hash('sha256', text, encoding)
  : (text, encoding) => crypto.createHash('sha256').update(text).digest(encoding);

/** `zlib.crc32` came with Node 20.15. Before that, gzip's trailer has the same number. */
export function crc32ByGzip(text: string): number {
  const gzip = zlib.gzipSync(text, { level: 0 });
  return gzip.readUInt32LE(gzip.length - 8);
}

const crc32: (text: string) => number = zlib.crc32 ?? crc32ByGzip;

/** 132 bits of base64url. */
const LENGTH = 22;
const CRC_LETTERS = 8;

/** Four bits to a letter, from `a` to `p`. It is several times quicker than formatting the number. */
function letters(bits: number): string {
  const at = (shift: number): number => 97 + ((bits >>> shift) & 15);
  return String.fromCharCode(at(28), at(24), at(20), at(16), at(12), at(8), at(4), at(0));
}

/** Every hash that leaves the process: SHA-256, or HMAC-SHA-256 under the secret. A letter keeps their uses apart. */
export class Hashes {
  readonly fingerprint: string;
  private readonly digest: Digest;
  private readonly salt: string;
  private readonly keyed: boolean;

  constructor(salt: string, secret: string | undefined) {
    this.salt = JSON.stringify(salt);
    this.keyed = secret !== undefined;
    const key = secret === undefined ? undefined : crypto.createSecretKey(secret, 'utf8');
    this.digest = key ? (text, encoding) => crypto.createHmac('sha256', key).update(text).digest(encoding) : sha256;
    this.fingerprint = this.digest(`f${this.salt}`, 'base64url').slice(0, LENGTH);
  }

  key(identity: string): string {
    // UTF-8 turns every lone surrogate into the same bytes, which would merge identities.
    const plain = `k${this.salt}${identity}` as string & { isWellFormed(): boolean };
    const text = plain.isWellFormed() ? plain : `K${this.salt}${JSON.stringify(identity)}`;
    return this.digest(text, 'base64url').slice(0, LENGTH);
  }

  /** In [1, 2^52). */
  tag(text: string): number {
    return Number.parseInt(this.digest(`t${this.salt}${text}`, 'hex').slice(0, 13), 16) || 1;
  }

  /**
   * Binds an entry's text to the key that it is stored under. Without a secret no hash could stop a forger, so it
   * takes the cheapest guard against accidents: the start of the key, and the text's CRC-32.
   */
  check(key: string, text: string): string {
    if (this.keyed) return this.digest(`c${key}${text}`, 'base64url').slice(0, LENGTH);
    return key.slice(0, LENGTH - CRC_LETTERS) + letters(crc32(text));
  }

  /** A cipher key that only someone who knows the identity can derive. */
  cipherKey(identity: string): Buffer {
    return Buffer.from(this.digest(`e${this.salt}${identity}`, 'hex'), 'hex');
  }
}
