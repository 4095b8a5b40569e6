import { setImmediate } from 'node:timers/promises';
import { expect, jest, test } from '@jest/globals';
import {
  KeyedSemaphore,
  MAX_WAITERS_PER_KEY,
  PERMITS_PER_KEY,
  TOTAL_PERMITS,
} from '../../../apps/api/src/common/database/keyed-semaphore.js';
import { createLatch } from '../../support/test-utils.js';

const createSemaphore = () => new KeyedSemaphore((_timeoutMs, work) => work());

test('rejects immediately when a queue is full, and deletes idle queues', async () => {
  const semaphore = createSemaphore();
  const latch = createLatch();
  const runForUser = (user: number) =>
    semaphore.runWithPermits([`user:${user}`, 'voucher:1'], () => latch.promise);
  const tasks = Array.from({ length: PERMITS_PER_KEY + MAX_WAITERS_PER_KEY }, (_, user) => runForUser(user));
  await expect(runForUser(-1)).rejects.toMatchObject({ status: 429 });
  latch.resolve();
  await Promise.all(tasks);
  await setImmediate();
  expect(semaphore['queues'].size).toBe(0);
});

test('rejects a request that has waited 5 seconds for a permit', async () => {
  const semaphore = createSemaphore();
  const latch = createLatch();
  const runTask = () => semaphore.runWithPermits(['voucher:1'], () => latch.promise);
  const runningTasks = Array.from({ length: PERMITS_PER_KEY }, runTask);
  using _now = jest.spyOn(performance, 'now').mockReturnValue(0);
  using setTimeoutSpy = jest.spyOn(globalThis, 'setTimeout');
  const queuedTask = runTask();
  const [[onTimeout, timeoutMs]] = setTimeoutSpy.mock.calls;
  expect(timeoutMs).toBe(5000);
  onTimeout();
  await expect(queuedTask).rejects.toMatchObject({ status: 429 });
  latch.resolve();
  await Promise.all(runningTasks);
});

test('does not deadlock on keys requested in opposite orders, and releases the permits of failed work', async () => {
  const semaphore = createSemaphore();
  const throwError = () => Promise.reject(new Error('failed'));
  const tasks = Array.from({ length: 20 }, (_, index) =>
    semaphore
      .runWithPermits(index % 2 ? ['user:1', 'user:2'] : ['user:2', 'user:1'], throwError)
      .catch(({ message }) => message),
  );
  expect(new Set(await Promise.all(tasks))).toEqual(new Set(['failed']));
});

test('uses no reserve permit while writes are only queued, not stalled', async () => {
  const runTimedTransaction = jest.fn<any>();
  const semaphore = Object.assign(new KeyedSemaphore(runTimedTransaction) as any, { stallTimeoutMs: 60_000 });
  let [runningCount, maxRunningCount] = [0, 0];
  const write = async () => {
    maxRunningCount = Math.max(maxRunningCount, ++runningCount);
    await setImmediate();
    runningCount--;
  };
  await Promise.all(Array.from({ length: 100 }, (_, id) => semaphore.runWithPermits([`shop:${id}`], write)));
  expect(maxRunningCount).toBe(TOTAL_PERMITS);
  expect(runTimedTransaction).not.toHaveBeenCalled();
});
