/** A map from texts that forgets the least recently used, once their lengths and a share for each value pass a budget. */
export class Recent<Value> {
  private readonly entries = new Map<string, Value>();
  private weight = 0;

  constructor(
    private readonly budget: number,
    private readonly valueWeight: number,
  ) {}

  get(key: string): Value | undefined {
    const value = this.entries.get(key);
    if (value === undefined) return undefined;
    this.entries.delete(key);
    this.entries.set(key, value);
    return value;
  }

  set(key: string, value: Value): Value {
    if (!this.entries.delete(key)) this.weight += key.length + this.valueWeight;
    this.entries.set(key, value);
    for (const oldest of this.entries.keys()) {
      if (this.weight <= this.budget) break;
      this.entries.delete(oldest);
      this.weight -= oldest.length + this.valueWeight;
    }
    return value;
  }

  values(): Iterable<Value> {
    return this.entries.values();
  }
}
