import { EVICT_ALL_KEY } from '../remote/invalidation-keys.js';
import type { ParentLoads } from './call-context.js';
import type { Transaction } from './transaction.js';

/** Bounds the memory of a long transaction. Beyond it, the transaction evicts the whole namespace. */
const MAX_KEYS = 100_000;

/** A transaction as a connection pool sees it: from BEGIN, or a trigger's first report, until the connection is idle. */
export class ConnectionTransaction {
  /** The keys that triggers have reported, and those of the `@CacheEvict` methods that have written in it. */
  private readonly ownKeys = new Set<string>();
  /** The keys that have an outbox row. */
  private readonly recordedKeys = new Set<string>();
  /** The keys that code of unknown origin evicted while this transaction was open. */
  private readonly candidateKeys = new Set<string>();
  /** The keys that code of unknown origin set. Their values are wrong only if this transaction rolls back. */
  private readonly rollbackKeys = new Set<string>();
  mayHaveWritten = false;
  hasRolledBack = false;
  /** Whether code that does not run inside `marker` may be using this transaction. */
  isUnscoped: boolean;

  constructor(
    /** The transaction that the async context named at BEGIN. */
    readonly marker: Transaction | undefined,
    /** The loads that began this transaction. */
    readonly ownerLoads: ParentLoads,
    /** If statements can arrive in the wrong async context, the running loads that started after BEGIN. */
    readonly laterLoads: Set<ParentLoads> | undefined,
  ) {
    this.isUnscoped = !marker?.isScoped;
  }

  /** Whether a caller that is not known to be in this transaction may be in it, and may expect to read its writes. */
  get hasUnscopedWrites(): boolean {
    return this.isUnscoped && this.mayHaveWritten;
  }

  get hasPendingKeys(): boolean {
    return this.ownKeys.size + this.candidateKeys.size + (this.marker?.pendingKeys.size ?? 0) > 0;
  }

  hasPendingKey(invalidationKey: string): boolean {
    return (
      this.ownKeys.has(invalidationKey) ||
      this.candidateKeys.has(invalidationKey) ||
      !!this.marker?.pendingKeys.has(invalidationKey)
    );
  }

  addKeys(invalidationKeys: Iterable<string>): void {
    addWithinLimit(this.ownKeys, invalidationKeys);
  }

  /** Adds keys for which a trigger has written an outbox row. */
  addRecordedKeys(invalidationKeys: readonly string[]): void {
    this.mayHaveWritten = true;
    this.addKeys(invalidationKeys);
    if (this.recordedKeys.size < MAX_KEYS) for (const key of invalidationKeys) this.recordedKeys.add(key);
  }

  addCandidateKeys(invalidationKeys: Iterable<string>): void {
    addWithinLimit(this.candidateKeys, invalidationKeys);
  }

  addRollbackKeys(invalidationKeys: Iterable<string>): void {
    addWithinLimit(this.rollbackKeys, invalidationKeys);
  }

  /** Records a rollback of all or part of the transaction, or an unknown outcome. */
  recordRollback(): void {
    this.hasRolledBack = true;
    this.recordedKeys.clear();
    this.marker?.recordRollback();
  }

  /** Returns the keys to evict when the transaction ends. */
  listKeys(): Set<string> {
    const keys = this.marker ? this.ownKeys.union(this.marker.pendingKeys) : new Set(this.ownKeys);
    if (!this.hasUnscopedWrites) return keys;
    return keys.union(this.hasRolledBack ? this.candidateKeys.union(this.rollbackKeys) : this.candidateKeys);
  }

  /** Returns the keys to write to the outbox before COMMIT. */
  listUnrecordedKeys(): string[] {
    let keys = this.listKeys();
    // An outer marker without a BEGIN of its own is a wrapper around this transaction.
    for (
      let outer = this.marker?.outer?.nearestOpen;
      outer && !outer.isObserved;
      outer = outer.outer?.nearestOpen
    )
      keys = keys.union(outer.pendingKeys);
    return [...keys.difference(this.recordedKeys)];
  }
}

function addWithinLimit(keys: Set<string>, newKeys: Iterable<string>): void {
  if (keys.has(EVICT_ALL_KEY)) return;
  for (const key of newKeys) keys.add(key);
  if (keys.size <= MAX_KEYS) return;
  keys.clear();
  keys.add(EVICT_ALL_KEY);
}
