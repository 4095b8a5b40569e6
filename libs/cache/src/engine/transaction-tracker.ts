import { callAsPromise } from '../common/call-as-promise.js';
import {
  EVICT_ALL_KEY,
  getPartitionId,
  getWildcardKey,
  parseInvalidationKey,
} from '../remote/invalidation-keys.js';
import type { EvictionOutcome } from '../remote/partition.js';
import type { CallContext, ParentLoads } from './call-context.js';
import { ConnectionTransaction } from './connection-transaction.js';
import { Transaction } from './transaction.js';

/** The part of `Invalidator` that the tracker calls. */
interface Evictor {
  evictNow(invalidationKeys: readonly string[]): Promise<EvictionOutcome>;
  trackWrite(): Disposable;
}

/**
 * Decides when an eviction runs, from two sources that each see only a part:
 *
 * - A `Transaction` marks the async context. It says which code is inside, but not what the database does.
 * - A `ConnectionTransaction` comes from a pool. It says when the database commits, but not which code is inside.
 *
 * A BEGIN that is sent inside a marker links the two. An eviction that no marker accounts for may belong to any open
 * transaction, so it runs immediately and again when each of those that wrote has ended.
 */
export class TransactionTracker {
  private readonly connections = new Set<ConnectionTransaction>();
  private readonly connectionsByMarker = new Map<Transaction, ConnectionTransaction>();

  constructor(
    private readonly callContext: CallContext,
    private readonly evictor: Evictor,
  ) {}

  get isInsideMarker(): boolean {
    return this.callContext.transaction !== undefined;
  }

  /** Whether the caller is inside a loader. */
  get isLoading(): boolean {
    return this.callContext.getOpenLoads().length > 0;
  }

  /** Whether a transaction that the caller may be in has written. */
  get hasUnscopedWrites(): boolean {
    return (
      this.connections.size > 0 &&
      this.connections.values().some(({ hasUnscopedWrites }) => hasUnscopedWrites)
    );
  }

  /** Whether `isPending` can be true for any key. */
  get hasPendingKeys(): boolean {
    if (this.connections.size === 0) return false;
    for (const connection of this.connections)
      if (connection.hasUnscopedWrites && connection.hasPendingKeys) return true;
    return false;
  }

  /**
   * Whether a transaction that the caller may be in has changed the data behind one of `prefixedKeys`. A cached value
   * would then hide that transaction's own write.
   */
  isPending(prefixedKeys: readonly string[]): boolean {
    return this.connections
      .values()
      .some(
        (connection) =>
          connection.hasUnscopedWrites &&
          connection.hasPendingKeys &&
          (connection.hasPendingKey(EVICT_ALL_KEY) ||
            prefixedKeys.some(
              (key) => isWildcardKey(key) || connection.hasPendingKey(key.slice(getPartitionId(key).length)),
            )),
      );
  }

  /** Runs `work`, which begins and ends a transaction, inside a marker. Evicts afterwards, whatever the outcome. */
  async run<T>(work: () => T | PromiseLike<T>): Promise<T> {
    using _write = this.evictor.trackWrite();
    const marker = new Transaction(this.callContext.transaction, true);
    let isCommitted = false;
    try {
      // A lazy query starts when its `then` is called, so that call must also happen inside the transaction.
      const result = await this.callContext.runInTransaction(marker, () => callAsPromise(work));
      isCommitted = true;
      return result;
    } finally {
      await this.end(marker, isCommitted);
    }
  }

  /** Puts the rest of the calling function inside a new marker, for transaction APIs that take no callback. */
  enter(): Transaction {
    const marker = new Transaction(this.callContext.transaction, false);
    this.callContext.enterTransaction(marker);
    return marker;
  }

  /** Evicts the keys of `marker`, and stores its pending writes if it has committed. */
  async end(marker: Transaction, isCommitted: boolean): Promise<void> {
    marker.isOpen = false;
    const keys = [...marker.pendingKeys];
    const connection = this.connectionsByMarker.get(marker);
    // The connection's transaction outlives the marker, and evicts these keys again.
    if (connection) connection.isUnscoped = true;
    const outer = marker.outer?.nearestOpen;
    const isIndependent = marker.isObserved && !connection;
    const writes = isCommitted && !connection ? [...marker.pendingWrites] : [];
    if (!isIndependent || marker.hasExternalWrites) this.addToOpenTransactions(keys, outer);
    if (await this.evictCommitted(keys)) for (const removeRows of marker.onEvictionConfirmed) removeRows();
    if (outer?.isOpen && !isIndependent) {
      for (const [key, write] of writes) outer.pendingWrites.set(key, write);
    } else {
      // The transaction has committed, so a failure to store must not be reported as its own.
      await this.callContext.runInTransaction(undefined, () =>
        Promise.allSettled(writes.map(([, write]) => write.store())),
      );
    }
  }

  /** Makes `invalidationKeys` pending wherever the caller may have written. Returns false if they must also be evicted now. */
  postponeEviction(invalidationKeys: readonly string[]): boolean {
    const marker = this.callContext.transaction;
    if (marker && !marker.hasExternalWrites) {
      marker.addPendingKeys(invalidationKeys);
      return true;
    }
    this.addToOpenTransactions(invalidationKeys, marker);
    return false;
  }

  /** Evicts `invalidationKeys` if any transaction that is open now, and that the caller may be in, rolls back. */
  evictOnRollback(invalidationKeys: readonly string[]): void {
    for (const connection of this.connections) connection.addRollbackKeys(invalidationKeys);
  }

  /** Evicts the keys of a transaction that has ended. Returns whether the eviction was confirmed. */
  async evictCommitted(invalidationKeys: readonly string[]): Promise<boolean> {
    return (await this.evictor.evictNow(invalidationKeys)) === 'confirmed';
  }

  /**
   * Is called when the caller sends BEGIN.
   *
   * @param mixesContexts Whether the client may send one caller's statement in the async context of another.
   */
  beginConnectionTransaction(mixesContexts: boolean): ConnectionTransaction {
    const current = this.callContext.transaction;
    const marker = current && !this.connectionsByMarker.has(current) ? current : undefined;
    // Inside a marker every read bypasses the cache, so no load can be using the transaction.
    const laterLoads = mixesContexts && !current ? new Set<ParentLoads>() : undefined;
    const connection = new ConnectionTransaction(marker, this.callContext.getOpenLoads(), laterLoads);
    this.connections.add(connection);
    if (marker) {
      marker.isObserved = true;
      this.connectionsByMarker.set(marker, connection);
    }
    return connection;
  }

  /** Is called when the server reports a transaction whose BEGIN was not seen. */
  adoptConnectionTransaction(): ConnectionTransaction {
    const connection = new ConnectionTransaction(undefined, [], undefined);
    connection.mayHaveWritten = true;
    this.connections.add(connection);
    return connection;
  }

  /** Is called when the caller sends a statement, with the transaction of its connection if there is one. */
  recordStatement(connection: ConnectionTransaction | undefined, mayWrite: boolean): void {
    if (!connection && !this.isInsideMarker) return;
    let isInsideOwnMarker = false;
    for (const marker of this.callContext.transaction?.listOpen() ?? []) {
      if (marker === connection?.marker) isInsideOwnMarker = true;
      else if (mayWrite) marker.hasExternalWrites = true;
    }
    if (!connection) return;
    connection.isUnscoped ||= !isInsideOwnMarker;
    if (mayWrite) {
      connection.mayHaveWritten = true;
      for (const keys of this.callContext.plannedEvictions) connection.addKeys(keys);
    }
    // The result may be uncommitted, or come from a snapshot that is older than the load.
    for (const loads of [this.callContext.getOpenLoads(), ...(connection.laterLoads ?? [])]) {
      for (const load of loads)
        if (load.isOpen && !connection.ownerLoads.includes(load)) load.preventSharing();
    }
  }

  /** Evicts the keys of `connection`, or leaves that to its marker. Returns undefined if there is nothing to wait for. */
  endConnectionTransaction(
    connection: ConnectionTransaction,
    onConfirmed: () => void,
  ): Promise<void> | undefined {
    const { marker } = connection;
    this.connections.delete(connection);
    if (marker) this.connectionsByMarker.delete(marker);
    if (connection.hasRolledBack && connection.mayHaveWritten)
      for (const load of connection.ownerLoads) load.preventSharing();
    if (marker && !connection.isUnscoped) {
      // The marker ends after the connection has been released, so a slow eviction does not occupy the pool.
      for (const key of connection.listKeys()) marker.pendingKeys.add(key);
      marker.onEvictionConfirmed.push(onConfirmed);
      return undefined;
    }
    const eviction = this.evictTransactionKeys(connection, onConfirmed);
    if (marker && !marker.isScoped && !marker.hasExternalWrites) marker.pendingKeys.clear();
    return eviction;
  }

  /** Evicts the keys that `connection` has so far. Returns undefined if it has none. */
  evictTransactionKeys(
    connection: ConnectionTransaction,
    onConfirmed?: () => void,
  ): Promise<void> | undefined {
    const keys = connection.listKeys();
    if (keys.size === 0) return undefined;
    return this.evictCommitted([...keys]).then((isConfirmed) => (isConfirmed ? onConfirmed?.() : undefined));
  }

  /** Starts to follow loads, which is needed only once a pool reports its transactions. */
  enableLoadTracking(): void {
    this.callContext.loadObserver = (loads) => {
      for (const connection of this.connections) connection.laterLoads?.add(loads);
      return () => this.endLoad(loads);
    };
  }

  private endLoad(loads: ParentLoads): void {
    for (const connection of this.connections) {
      connection.laterLoads?.delete(loads);
      // The loader has left its own transaction open, so its result may be uncommitted.
      if (connection.mayHaveWritten && connection.ownerLoads.includes(loads[0]!)) loads[0]!.preventSharing();
    }
  }

  private addToOpenTransactions(
    invalidationKeys: readonly string[],
    innermost: Transaction | undefined,
  ): void {
    for (const marker of innermost?.listOpen() ?? []) marker.addPendingKeys(invalidationKeys);
    for (const connection of this.connections) connection.addCandidateKeys(invalidationKeys);
  }
}

/** A wildcard key stands for keys that are not listed, so any of them may be pending. */
function isWildcardKey(prefixedKey: string): boolean {
  return parseInvalidationKey(prefixedKey).kind === 'tag' && getWildcardKey(prefixedKey) === prefixedKey;
}
