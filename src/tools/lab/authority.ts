import type { Plan } from './manifest/plan.js';
import { REVISION_FIELDS, type Resource } from './manifest/schema.js';

/** A resource as it was between two mutations. */
export interface Version {
  readonly resource: Resource;
  /** Counts the resource's mutations. */
  readonly serial: number;
  /** Equal for any two versions, of any resources, whose revision fields are all equal. */
  readonly revision: number;
}

/** One resource's present, and what the origin has done for it. */
export interface Row {
  current: Version;
  loads: number;
  crashesNext: boolean;
}

/** The source of truth. The cache can ask it, and never changes it. */
export class Authority {
  /** In the manifest's order. */
  readonly rows: readonly Row[];
  private readonly revisions = new Map<string, number>();

  constructor(private readonly plan: Plan) {
    this.rows = plan.manifest.resources.map((resource) => {
      const current = { resource, serial: 0, revision: this.revisionOf(resource) };
      return { current, loads: 0, crashesNext: false };
    });
  }

  row(id: string): Row {
    return this.rows[this.plan.resourceIndex.get(id) as number];
  }

  mutate(id: string, patch: object): void {
    const row = this.row(id);
    const resource = { ...row.current.resource, ...patch };
    row.current = { resource, serial: row.current.serial + 1, revision: this.revisionOf(resource) };
  }

  /** One number for the seven fields, as a database's row version would be. */
  revisionOf(resource: Resource): number {
    const text = JSON.stringify(REVISION_FIELDS.map((field) => resource[field]));
    return this.revisions.get(text) ?? this.revisions.set(text, this.revisions.size).size - 1;
  }
}
