import { Redis, type RedisOptions } from 'ioredis';

type Subscription = { handler(message: never): unknown };

/** The message provider for cacheable's `sync`, on Redis Pub/Sub. Its own, @qified/redis, needs Node 22. */
export class RedisBus {
  readonly id = 'redis';
  readonly subscriptions = new Map<string, Subscription[]>();
  readonly #publisher: Redis;
  readonly #subscriber: Redis;

  constructor(options: RedisOptions) {
    this.#publisher = new Redis(options);
    this.#subscriber = new Redis({ ...options, enableReadyCheck: false }).on('message', (topic, text) => {
      for (const { handler } of this.subscriptions.get(topic) ?? []) handler(JSON.parse(text) as never);
    });
  }

  async publish(topic: string, message: object): Promise<void> {
    await this.#publisher.publish(topic, JSON.stringify(message));
  }

  async subscribe(topic: string, subscription: Subscription): Promise<void> {
    this.subscriptions.set(topic, [...(this.subscriptions.get(topic) ?? []), subscription]);
    // Past the handshake, SUBSCRIBE travels alone, which is how the relay knows a subscriber.
    await this.#subscriber.ping();
    await this.#subscriber.subscribe(topic);
  }

  async unsubscribe(topic: string): Promise<void> {
    this.subscriptions.delete(topic);
    await this.#subscriber.unsubscribe(topic);
  }

  async disconnect(): Promise<void> {
    this.#publisher.disconnect();
    this.#subscriber.disconnect();
  }
}
