import PQueue from 'p-queue';
import { RetryableHttpException } from '../validation/errors.js';
import { isDatabaseTimeout } from './database-errors.js';

/**
 * The number of concurrent transactions per row: one holds the row lock, and one is ready to acquire it.
 * Additional transactions would only occupy connections.
 */
export const PERMITS_PER_KEY = 2;

/** The number of concurrent transactions for all rows together, which is half of the connection pool. */
export const TOTAL_PERMITS = 5;

/** The number of additional transactions while stalled ones hold the `TOTAL_PERMITS`. Each has a short timeout. */
export const RESERVE_PERMITS = 2;

/** The maximum queue length per row. Further requests are rejected immediately. */
export const MAX_WAITERS_PER_KEY = 500;

/** Identifies a row that a write locks, such as `shop:7`. A `user` key also stands for that user's wallet. */
export type RowKey = `${string}:${string | number}`;

/**
 * Identifies a queue that all rows share. A write holds its `admission` permit until it ends or stalls, and its
 * `total` or `reserve` permit for as long as it uses a connection.
 */
type GlobalKey = 'admission' | 'total' | 'reserve';

/** Runs `work` in a transaction whose statements Postgres cancels after `timeoutMs`. */
type TimedTransactionRunner = <Result>(timeoutMs: number, work: () => Promise<Result>) => Promise<Result>;

/**
 * Limits the concurrent transactions per row. Excess requests queue in this process, where they need no database
 * connection, instead of blocking on a row lock in Postgres.
 */
export class KeyedSemaphore {
  /** The maximum time that one call waits for all of its permits. */
  private readonly acquireTimeoutMs = 5000;
  /** A write that takes longer counts as stalled. This is also the statement timeout with a reserve permit. */
  private readonly stallTimeoutMs = 250;
  private readonly queues = new Map<RowKey | GlobalKey, PQueue>();

  constructor(private readonly runTimedTransaction: TimedTransactionRunner) {}

  /**
   * Runs `work` while holding a permit for each of `rowKeys` and one of `TOTAL_PERMITS`.
   *
   * The writers of a few locked rows can hold all of those. A stalled write therefore admits the next one, which
   * tries `work` with a reserve permit. If that attempt times out too, it is rolled back and waits for a permit.
   *
   * @throws RetryableHttpException with status 429 if a queue is full or the wait times out.
   */
  async runWithPermits<Result>(rowKeys: readonly RowKey[], work: () => Promise<Result>): Promise<Result> {
    const deadline = performance.now() + this.acquireTimeoutMs;
    using permits = new DisposableStack();
    // Acquiring in sorted order prevents deadlocks. `user` keys sort before `voucher` keys, so the requests of
    // one user cannot fill a voucher's queue.
    for (const rowKey of new Set(rowKeys.toSorted())) {
      if (this.queues.get(rowKey)?.size === MAX_WAITERS_PER_KEY)
        throw createOverloadError(`found the queue full, with ${MAX_WAITERS_PER_KEY} requests waiting`);
      permits.use(await this.acquirePermit(rowKey, PERMITS_PER_KEY, deadline));
    }
    const admissionPermit = permits.use(await this.acquirePermit('admission', TOTAL_PERMITS, deadline));
    using _stallTimer = setTimeout(admissionPermit[Symbol.dispose], this.stallTimeoutMs);

    if (this.queues.get('total')?.pending === TOTAL_PERMITS) {
      using _reservePermit = await this.acquirePermit('reserve', RESERVE_PERMITS, deadline);
      try {
        return await this.runTimedTransaction(this.stallTimeoutMs, work);
      } catch (error) {
        if (!isDatabaseTimeout(error)) throw error;
      }
    }
    permits.use(await this.acquirePermit('total', TOTAL_PERMITS, deadline));
    return await work();
  }

  private async acquirePermit(
    key: RowKey | GlobalKey,
    concurrency: number,
    deadline: number,
  ): Promise<Disposable> {
    const queue = this.queues.getOrInsertComputed(key, () => {
      const newQueue = new PQueue({ concurrency });
      newQueue.addEventListener('idle', () => this.queues.delete(key), { once: true });
      return newQueue;
    });
    const timeoutController = queue.pending + queue.size < concurrency ? undefined : new AbortController();
    using _timer =
      timeoutController &&
      setTimeout(
        () =>
          timeoutController.abort(
            createOverloadError(`timed out after ${this.acquireTimeoutMs} ms in the queue`),
          ),
        Math.max(deadline - performance.now(), 0),
      );
    return await new Promise((resolve, reject) => {
      const holdPermit = (): Promise<void> =>
        new Promise((release) => resolve({ [Symbol.dispose]: release }));
      queue.add(holdPermit, { signal: timeoutController?.signal }).catch(reject);
    });
  }
}

function createOverloadError(reason: string): RetryableHttpException {
  return new RetryableHttpException(
    'too-many-concurrent-writes',
    `Too many concurrent requests: this request ${reason}. Nothing was changed. Try again shortly.`,
  );
}
