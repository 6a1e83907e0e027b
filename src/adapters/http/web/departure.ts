import type { ServerResponse } from 'node:http';
import type { Clock } from '../../../index.js';
import { nextTurn } from '../body.js';
import { watchHead } from '../node/messages.js';
import { headOf, type ResponseHead } from '../rules/fields.js';
import { changesBetween, type LateChanges } from '../rules/surroundings.js';

type Sent = Pick<ResponseHead, 'fields'>;

/** Waiters are not kept longer than this for a response that nobody reads. */
const UNREAD_MS = 1000;
const POLL_MS = 5;

/** Finds out what the code around the cache does to a `Response` before its client gets it. */
export class Departure {
  readonly changes: Promise<LateChanges | undefined>;
  private settle!: (changes: LateChanges | undefined) => void;

  constructor() {
    this.changes = new Promise((resolve) => {
      this.settle = resolve;
    });
  }

  /** On a Node server the head that is written is the last word. */
  through(outgoing: ServerResponse, sent: Sent): void {
    const { writeHead } = outgoing;
    if (outgoing.destroyed || outgoing.headersSent) this.settle(undefined);
    outgoing.once('close', () => this.settle(undefined));
    outgoing.writeHead = (...args: unknown[]) => {
      const written = watchHead(outgoing);
      Reflect.apply(writeHead, outgoing, args);
      this.settle(changesBetween(sent.fields, written()));
      return outgoing;
    };
  }

  /** For a response that is returned to its caller, whose edits follow at once. */
  soonAs({ status, headers }: Response, sent: Sent): void {
    void nextTurn().then(() => this.settle(changesBetween(sent.fields, headOf(status, '', headers))));
  }

  /** Elsewhere a server shows that it has the final response by reading its body. */
  withBody(
    body: Uint8Array | ReadableStream | null,
    sent: Sent,
    current: () => Response,
    clock: Clock,
  ): ReadableStream | null {
    const reader = body && new Response(body).body?.getReader();
    if (!reader) {
      this.settle(undefined);
      return null;
    }
    const unread = clock.after(UNREAD_MS, () => this.settle(undefined), 'background');
    return new ReadableStream(
      {
        pull: async (controller) => {
          unread.cancel();
          const { done, value } = await reader.read();
          if (!done) return controller.enqueue(value);
          controller.close();
          void nextTurn().then(() => this.onceRead(current, sent, clock, UNREAD_MS));
        },
        cancel: (reason) => {
          this.settle(undefined);
          return reader.cancel(reason);
        },
      },
      { highWaterMark: 0 },
    );
  }

  /** Middleware such as `etag` reads the body too, but leaves an unread response for the middleware further out. */
  private onceRead(current: () => Response, sent: Sent, clock: Clock, leftMs: number): void {
    const response = current();
    if (response.bodyUsed) this.soonAs(response, sent);
    else if (response.body === null || leftMs <= 0) this.settle(undefined);
    else clock.after(POLL_MS, () => this.onceRead(current, sent, clock, leftMs - POLL_MS));
  }
}
