import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { getMonotonicMs, getWallClockMs } from '../common/clock.js';
import { getErrorMessage } from '../common/errors.js';
import type { Logger } from '../common/logger.js';
import { lockWaitOperation } from '../metrics/events.js';
import type { LockStatistics } from '../metrics/statistics.js';
import { addTiming, createTimings } from '../metrics/timings.js';
import { callAsPromise } from '../common/call-as-promise.js';
import { waitWithTimeout } from '../common/timeout.js';
import type { Keyspace } from '../remote/keyspace.js';
import type { RedisTarget } from '../redis/redis-target.js';
import { type LockBackend, createLocalBackend } from './lock-backend.js';
import { LockError, createLockError } from './errors.js';
import { type HeldLock, LockHandle, type Lock } from './lock-handle.js';
import { LockWaitQueue, type LockQueueState, type WaitOptions } from './lock-wait-queue.js';
import {
  type AcquireOptions,
  checkAcquireOptions,
  type LockNames,
  type LockOptions,
  type LockSettings,
  toOrderedNames,
  parseLockOptions,
} from './options.js';
import { Quorum } from './quorum.js';
import { RedisLockBackend } from './redis-lock-backend.js';

/** The dependencies and options of a {@link LockManager}. */
export interface LockManagerSetup {
  /**
   * The cache's Redis. Without it and `options.servers`, locks provide mutual exclusion only within the process.
   */
  redis: RedisTarget | undefined;
  keyspace: Keyspace;
  logger: Logger;
  options?: LockOptions;
  /** Detects the transactions that `options.inTransaction` need not report. */
  isInMarkedTransaction?: () => boolean;
}

/** A callback that runs while a lock is held. */
export type Work<T> = (lock: HeldLock) => T | PromiseLike<T>;

/** Manages one app's locks. Callers wait in one {@link LockWaitQueue} per name, and processes queue in Redis. */
export class LockManager {
  private readonly settings: LockSettings;
  private readonly logger: Logger;
  private readonly isInTransaction: () => boolean | undefined;
  private readonly quorum: Quorum | undefined;
  private readonly backend: LockBackend;
  private readonly queues = new Map<string, LockWaitQueue>();
  private readonly handles = new Set<LockHandle>();
  /** The handles of the `using` calls that enclose the running code, outermost first. */
  private readonly scope = new AsyncLocalStorage<LockHandle[]>();
  private readonly counts = { acquired: 0, refused: 0, lost: 0, waitTime: createTimings() };
  private closed: Promise<void> | undefined;

  constructor({ redis, keyspace, logger, options = {}, isInMarkedTransaction }: LockManagerSetup) {
    this.settings = parseLockOptions(options, redis);
    this.logger = logger;
    this.isInTransaction = () => isInMarkedTransaction?.() || this.settings.inTransaction?.();
    const { servers, ttlMs } = this.settings;
    if (servers.length > 0) {
      const onRelease = (name?: string): void => this.notifyQueues(name);
      this.quorum = new Quorum(servers, ttlMs, {
        keyspace,
        logger,
        memberId: randomUUID(),
        onRelease,
      });
    }
    this.backend = this.quorum ? new RedisLockBackend(this.quorum) : createLocalBackend();
  }

  /** The abort signal of the innermost `using` call that encloses the caller. */
  get signal(): AbortSignal | undefined {
    return this.getEnclosingHandles().at(-1)?.signal;
  }

  /** Whether the caller runs inside a `using` call that still holds its lock. */
  get isHeldByCaller(): boolean {
    return this.scope.getStore()?.some((handle) => handle.isActive) ?? false;
  }

  /** Returns the state of each lock that a caller in this process holds or waits for. */
  getQueueStates(): LockQueueState[] {
    return Array.from(this.queues.values(), (queue) => queue.getState());
  }

  getStatistics(): LockStatistics {
    const queues = this.getQueueStates();
    return {
      held: queues.filter(({ heldMs }) => heldMs !== undefined).length,
      waiting: queues.reduce((sum, { waiting }) => sum + waiting, 0),
      ...structuredClone(this.counts),
    };
  }

  /**
   * Runs `work` while holding all of `names`, and then releases them.
   *
   * @throws LockError if a lock cannot be acquired, or is lost while `work` runs.
   */
  async using<T>(names: LockNames, work: Work<T>, options?: AcquireOptions): Promise<T> {
    const handle = await this.acquireHandle(names, options);
    let result: T;
    try {
      // This check runs in the same tick in which the work starts.
      handle.throwIfFailed();
      result = await this.scope.run([...this.getEnclosingHandles(), handle], () =>
        callAsPromise(() => work(new HeldLockView(handle))),
      );
    } catch (error) {
      // Aborted work throws arbitrary errors from its own calls, so the lock's failure takes precedence.
      const failure = await handle.release();
      throw failure && failure !== error
        ? new LockError(failure.code, failure.message, { cause: error })
        : error;
    }
    await releaseOrThrow(handle);
    return result;
  }

  /**
   * Acquires all of `names`. The caller must release the returned lock.
   *
   * @throws LockError if a lock cannot be acquired.
   */
  async acquire(names: LockNames, options?: AcquireOptions): Promise<Lock> {
    const handle = await this.acquireHandle(names, options);
    if (handle.getFailure()) await releaseOrThrow(handle);
    return {
      signal: handle.signal,
      release: () => releaseOrThrow(handle),
      [Symbol.asyncDispose]: () => releaseOrThrow(handle),
    };
  }

  /**
   * Shuts down:
   * 1. Rejects all waiters.
   * 2. Waits up to `shutdownWait` for running work, and then aborts it.
   * 3. Waits up to `shutdownWait` again, and then releases the remaining locks.
   */
  close(): Promise<void> {
    return (this.closed ??= this.shutDown());
  }

  private async acquireHandle(names: LockNames, options: AcquireOptions = {}): Promise<LockHandle> {
    const orderedNames = toOrderedNames(names);
    const waitMs = checkAcquireOptions(options, 'A lock') ?? this.settings.waitMs;
    const startedAt = getMonotonicMs();
    const waitOptions: WaitOptions = {
      arrivedAt: getWallClockMs(),
      deadline: startedAt + waitMs,
      signal: options.signal,
    };
    const handle: LockHandle = new LockHandle(orderedNames.join(', '), (failure) => {
      this.handles.delete(handle);
      if (failure?.code !== 'LOCK_LOST') return;
      this.counts.lost++;
      this.logger.warn(`${failure.message} Cause: ${getErrorMessage(failure.cause)}`);
    });
    this.handles.add(handle);
    try {
      await lockWaitOperation.run(
        () => ({ names: orderedNames }),
        async () => {
          for (const name of orderedNames) {
            const grant = await this.getQueue(name, options).addWaiter(waitOptions);
            handle.addGrant(name, grant);
            const { evictionError } = grant.lease;
            if (evictionError && !options.allowEviction)
              throw createLockError('LOCK_UNAVAILABLE', name, evictionError);
          }
        },
      );
      this.counts.acquired++;
    } catch (error) {
      this.counts.refused++;
      await handle.release();
      throw error;
    } finally {
      addTiming(this.counts.waitTime, getMonotonicMs() - startedAt);
    }
    return handle;
  }

  private getQueue(name: string, { signal, allowInTransaction }: AcquireOptions): LockWaitQueue {
    if (signal?.aborted) throw createLockError('LOCK_CANCELLED', name, signal.reason);
    const outerHandle = this.scope.getStore()?.findLast((handle) => handle.holdsLock(name));
    outerHandle?.throwIfFailed();
    if (outerHandle) return outerHandle.getReentrantQueue(name);

    if (this.closed) throw createLockError('LOCK_SHUTDOWN', name);
    if (!allowInTransaction && this.isInTransaction()) throw createLockError('LOCK_IN_TRANSACTION', name);
    return this.queues.getOrInsertComputed(
      name,
      () => new LockWaitQueue(name, this.backend, () => this.queues.delete(name)),
    );
  }

  /**
   * Excludes released handles, because work that reschedules itself would otherwise accumulate them without limit.
   */
  private getEnclosingHandles(): LockHandle[] {
    return this.scope.getStore()?.filter((handle) => handle.isActive) ?? [];
  }

  private notifyQueues(name: string | undefined): void {
    if (name !== undefined) this.queues.get(name)?.notifyRelease();
    else for (const queue of this.queues.values()) queue.notifyRelease();
  }

  private async shutDown(): Promise<void> {
    const queues = [...this.queues.values()];
    for (const queue of queues) queue.rejectAllWaiters('LOCK_SHUTDOWN');
    const finished = Promise.all(queues.map((queue) => queue.finished));

    await waitWithTimeout(finished, this.settings.shutdownWaitMs);
    for (const handle of this.handles)
      if (handle.isActive) handle.abort(createLockError('LOCK_SHUTDOWN', handle.label));
    await waitWithTimeout(finished, this.settings.shutdownWaitMs);
    for (const handle of this.handles) {
      if (handle.isActive)
        this.logger.warn(
          `Lock ${JSON.stringify(handle.label)} is released although its work has not stopped.`,
        );
      void handle.release();
    }
    await finished;
    this.quorum?.close();
  }
}

/** Exposes only the abort signal of a handle to the work. */
class HeldLockView implements HeldLock {
  /** The signal is created lazily. It is an own property, so that `{ ...lock }` copies it. */
  static readonly #signal: PropertyDescriptor = {
    enumerable: true,
    get(this: HeldLockView): AbortSignal {
      return this.#handle.signal;
    },
  };

  declare readonly signal: AbortSignal;
  readonly #handle: LockHandle;

  constructor(handle: LockHandle) {
    this.#handle = handle;
    Object.defineProperty(this, 'signal', HeldLockView.#signal);
  }
}

async function releaseOrThrow(handle: LockHandle): Promise<void> {
  const failure = await handle.release();
  if (failure) throw failure;
}
