import { expect, jest, test } from '@jest/globals';
import { Database } from '../../../apps/api/src/common/database/database.js';
import { MAX_RETRY_HASHES } from '../../../apps/api/src/shop/orders/order.repository.js';
import {
  PERMITS_PER_KEY,
  RESERVE_PERMITS,
  TOTAL_PERMITS,
} from '../../../apps/api/src/common/database/keyed-semaphore.js';
import {
  type Api,
  createSettings,
  expectProblem,
  runSql,
  startApi,
  waitForAssertion,
  waitForBlockedQueries,
  countLockWaiters,
} from '../../support/api.js';
import { deferCleanup, startOwnRedis, waitUntil } from '../../support/test-utils.js';
import {
  countByStatus,
  createKeyHeader,
  createShoppers,
  createVoucher,
  expectConsistentLedger,
  getStock,
  lockRows,
  setUpTwoInstances,
} from '../../support/trade.js';

let apiA: Api, apiB: Api, databaseUrl: string;
setUpTwoInstances((...started) => ([apiA, apiB, databaseUrl] = started));

/** Creates a voucher whose last unit Ann buys. Both instances then reject Bob, which caches the sold-out hint. */
async function createSoldOutVoucher() {
  const voucher = await createVoucher(apiA, { stock: 1 });
  const [ann, bob] = await createShoppers(databaseUrl, 2);
  const order = (await ann.placeOrder(apiA, voucher.id, { key: 'key' })).body;
  for (const api of [apiA, apiB]) {
    expect((await bob.placeOrder(api, voucher.id)).body.detail).toBe(`voucherId ${voucher.id} is sold out.`);
    expect((await api.get(`/vouchers/${voucher.id}`)).body.soldOut).toBe(true);
    expect((await api.get(`/shops/${voucher.shopId}/vouchers`)).body.items[0].soldOut).toBe(true);
  }
  return { ...voucher, order, ann, bob };
}

/** Returns the queries sent during `work`, without those of the outbox relay, which runs in the background. */
async function captureRequestQueries(api: Api, work: () => Promise<unknown>) {
  return (await api.captureQueries(work)).filter((query) => !query.includes('outbox'));
}

test('rejects orders for a sold-out voucher without a query, but replays the retry of a successful order', async () => {
  const { id, order, ann, bob } = await createSoldOutVoucher();
  for (const api of [apiA, apiB]) {
    expect(await ann.placeOrder(api, id, { key: 'key' })).toMatchObject({ status: 201, body: order });
    // An event loop stall can expire the instance's read lease and cause one load, so the check is retried.
    await waitForAssertion(async () => {
      const queries = await captureRequestQueries(api, async () => {
        const lateOrders = [
          bob.placeOrder(api, id),
          bob.placeOrder(api, id, { key: 'key' }),
          ann.placeOrder(api, id),
        ];
        expect(countByStatus(await Promise.all(lateOrders))).toEqual({ 409: 3 });
        expect(await getStock(api, id)).toBe(0);
      });
      expect(queries).toEqual([]);
    });
  }
});

test('sends every order to Postgres when a voucher has more orders than the sold-out hint can hold', async () => {
  const { id } = await createVoucher(apiA, { stock: 1, price: 0 });
  const [ann, bob] = await createShoppers(databaseUrl, 2);
  const runWithoutTriggers = (statement: string) =>
    runSql(databaseUrl, `SET session_replication_role = replica; ${statement}`);
  await runWithoutTriggers(`INSERT INTO orders (number, user_id, voucher_id, title, price, quantity, status, closed_at, retry_mark)
    SELECT -n, '${bob.id}', ${id}, '', 0, 1, 'refunded', now(), n FROM generate_series(1, ${MAX_RETRY_HASHES + 1}) n`);
  const order = (await ann.placeOrder(apiA, id, { key: 'key' })).body;
  expect((await ann.placeOrder(apiB, id, { key: 'key' })).body).toEqual(order);
  expectProblem(await bob.placeOrder(apiB, id), 409, 'voucherId');
  await runWithoutTriggers('DELETE FROM orders WHERE number < 0');
});

test.each<[string, (sale: Awaited<ReturnType<typeof createSoldOutVoucher>>) => Promise<unknown>]>([
  ['a restock', ({ id }) => apiA.post(`/vouchers/${id}/restock`, { units: 1 })],
  ['a stock update', ({ id }) => apiA.patch(`/vouchers/${id}`, { stock: 1 })],
  ['a refund', ({ ann, order }) => ann.getClient(apiA).post(`/orders/${order.id}/refund`)],
])('%s reopens the sale immediately on the other instance', async (_, reopenSale) => {
  const sale = await createSoldOutVoucher();
  await reopenSale(sale);
  expect((await apiB.get(`/shops/${sale.shopId}/vouchers`)).body.items[0].soldOut).toBe(false);
  expect(await getStock(apiB, sale.id)).toBe(1);
  const second = await sale.bob.placeOrder(apiB, sale.id, { key: 'key' });
  expect(second.status).toBe(201);
  expect((await sale.bob.placeOrder(apiA, sale.id, { key: 'key' })).body).toEqual(second.body);
  expect((await sale.ann.placeOrder(apiA, sale.id, { key: 'key' })).body).toEqual(sale.order);
});

test.each([
  'UPDATE vouchers SET stock = 1 WHERE id',
  `UPDATE orders SET status = 'refunded', closed_at = now() WHERE voucher_id`,
])('direct SQL also reopens the sale: %s', async (statement) => {
  const { id, bob } = await createSoldOutVoucher();
  await runSql(databaseUrl, `${statement} = ${id}`);
  await waitUntil(async () => (await getStock(apiA, id)) === 1);
  await waitUntil(async () => (await bob.placeOrder(apiB, id)).status === 201);
});

test('evicts the cached voucher only when its last unit is sold', async () => {
  const { id, shopId } = await createVoucher(apiA, { stock: 6 });
  const [ann] = await createShoppers(databaseUrl, 1);
  const countLoadsAfterSale = async () => {
    expect((await ann.placeOrder(apiA, id)).status).toBe(201);
    const readVoucherAndList = () =>
      Promise.all([apiB.get(`/vouchers/${id}`), apiB.get(`/shops/${shopId}/vouchers`)]);
    return (await apiB.captureQueries(readVoucherAndList)).filter((query) => query.includes('FROM vouchers'))
      .length;
  };
  const loadCounts = [];
  for (let sale = 0; sale < 6; sale++) loadCounts.push(await countLoadsAfterSale());
  expect(loadCounts).toEqual([2, 0, 0, 0, 0, 2]);
});

test('limits database connections per voucher so that other routes still respond', async () => {
  const [hotVoucher, otherVoucher] = [await createVoucher(apiA, { stock: 3 }), await createVoucher(apiA)];
  const [ann, bob, ...buyers] = await createShoppers(databaseUrl, 42);
  await Promise.all(buyers.map((user) => user.getBalance(apiA)));
  await using rowLock = await lockRows(databaseUrl, 'vouchers', `id = ${hotVoucher.id}`);
  const queries = await apiA.captureQueries(async () => {
    const concurrentOrders = Promise.all(buyers.map((user) => user.placeOrder(apiA, hotVoucher.id)));
    await waitForBlockedQueries(databaseUrl, PERMITS_PER_KEY);
    expect((await ann.placeOrder(apiA, otherVoucher.id)).status).toBe(201);
    expect((await ann.sendTransfer(apiA, bob, 1)).status).toBe(201);
    expect((await apiA.patch(`/shops/${hotVoucher.shopId}`, { score: 4 })).status).toBe(200);
    expect(await getStock(apiA, hotVoucher.id)).toBe(3);
    expect(await countLockWaiters(databaseUrl)).toBe(PERMITS_PER_KEY);
    await rowLock.release();
    expect(countByStatus(await concurrentOrders)).toEqual({ 201: 3, 409: 37 });
  });
  // Requests that were still queued when the voucher sold out were rejected without a transaction.
  expect(queries.filter((query) => query.includes('INSERT INTO orders')).length).toBeLessThan(15);
});

test('keeps connections free under contention on many vouchers, and rejects requests that time out', async () => {
  const vouchers = await Promise.all(Array.from({ length: 8 }, () => createVoucher(apiA)));
  const buyers = await createShoppers(databaseUrl, 24);
  await Promise.all(buyers.map((user) => user.getBalance(apiA)));
  await using rowLock = await lockRows(databaseUrl, 'vouchers', 'true');
  const placeOrder = (index: number) =>
    buyers[index].placeOrder(apiA, vouchers[index % 8].id, { key: 'key' });
  const semaphore = apiA.app.get(Database)['rowSemaphore'];
  using semaphoreSpy = jest.spyOn(semaphore, 'runWithPermits');
  // The queued requests time out first, so that none of them gets a permit and starts a lock timeout of its own.
  const shortTimeout = jest.replaceProperty(semaphore as any, 'acquireTimeoutMs', 500);
  deferCleanup(() => shortTimeout.restore());
  // The requests that get the permits order different vouchers. A second waiter for the same row would restart
  // its lock timeout when the first one times out, which would double the duration of the test.
  const concurrentOrders = Array.from({ length: TOTAL_PERMITS }, (_, index) => placeOrder(index));
  await waitForBlockedQueries(databaseUrl, TOTAL_PERMITS);
  for (let index = TOTAL_PERMITS; index < buyers.length; index++) concurrentOrders.push(placeOrder(index));
  await waitUntil(() => semaphoreSpy.mock.calls.length === buyers.length);
  expect(await buyers[0].getBalance(apiA)).toBe(1000);
  expect(await countLockWaiters(databaseUrl)).toBeLessThanOrEqual(TOTAL_PERMITS + RESERVE_PERMITS);

  const responses = await Promise.all(concurrentOrders);
  expect(countByStatus(responses)).toEqual({ 429: buyers.length - TOTAL_PERMITS, 503: TOTAL_PERMITS });
  for (const { headers } of responses) expect(headers.get('retry-after')).toBe('1');
  shortTimeout.restore();
  await rowLock.release();
  expect(countByStatus(await Promise.all(buyers.map((_, index) => placeOrder(index))))).toEqual({ 201: 24 });
}, 60_000);

test('rate limits the orders for one voucher, including checkouts', async () => {
  await using rateLimitedApi = await startApi(
    await createSettings({ DATABASE_URL: databaseUrl, VOUCHER_LIMIT: '3/1h' }),
  );
  const [hotVoucher, otherVoucher] = [await createVoucher(apiA), await createVoucher(apiA)];
  const [ann, ...buyers] = await createShoppers(databaseUrl, 6);
  const responses = await Promise.all(buyers.map((user) => user.placeOrder(rateLimitedApi, hotVoucher.id)));
  expect(countByStatus(responses)).toEqual({ 201: 3, 429: 2 });
  expect((await ann.placeOrder(rateLimitedApi, otherVoucher.id)).status).toBe(201);
  await ann.getClient(rateLimitedApi).post('/cart/items', { voucherId: hotVoucher.id });
  expectProblem(await ann.getClient(rateLimitedApi).post('/cart/checkout', {}, createKeyHeader()), 429);
});

test('serves every route from Postgres while Redis is down, except the raffle draw, which responds with 503', async () => {
  const redis = await startOwnRedis();
  const settings = await createSettings({ REDIS_URL: redis.url });
  await using firstApi = await startApi(settings);
  await using secondApi = await startApi(settings);
  const [ann, bob] = await createShoppers(settings.DATABASE_URL, 2);
  const { id, shopId } = await createVoucher(firstApi, { stock: 1 });
  const order = (await ann.placeOrder(firstApi, id, { key: 'key' })).body;
  expect((await bob.placeOrder(secondApi, id)).status).toBe(409);
  await redis.stop();

  expect((await ann.placeOrder(secondApi, id, { key: 'key' })).body).toEqual(order);
  expect((await bob.placeOrder(secondApi, id)).status).toBe(409);
  expect((await ann.getClient(firstApi).post(`/orders/${order.id}/refund`)).status).toBe(200);
  const bobOrderResponse = await bob.placeOrder(secondApi, id);
  const raffle = await firstApi.create('/raffles', { title: 'Bread' });
  const annClient = ann.getClient(secondApi);
  const responses = [
    bobOrderResponse,
    await bob.getClient(firstApi).post(`/orders/${bobOrderResponse.body.id}/redeem`),
    await firstApi.post(`/vouchers/${id}/restock`, { units: 2 }),
    await firstApi.post(`/users/${ann.id}/wallet/credit`, { amount: 1 }, createKeyHeader()),
    await ann.sendTransfer(secondApi, bob, 5),
    await annClient.post('/cart/items', { voucherId: id }),
    await annClient.patch(`/cart/items/${id}`, { quantity: 2 }),
    await annClient.post('/cart/checkout', {}, createKeyHeader()),
    await annClient.post(`/raffles/${raffle.id}/enter`),
    await annClient.delete('/cart'),
  ];
  const readPaths = [
    '/wallet/ledger',
    '/cart',
    '/cart/count',
    '/orders',
    `/orders/${order.id}`,
    `/vouchers/${id}`,
  ];
  readPaths.push(`/shops/${shopId}/vouchers`, '/raffles', `/raffles/${raffle.id}/entrants`);
  for (const path of readPaths) responses.push(await annClient.get(path));
  expect(responses.filter(({ status }) => status >= 300)).toEqual([]);
  expect([await ann.getBalance(firstApi), await getStock(firstApi, id)]).toEqual([796, 0]);

  expectProblem(await firstApi.post(`/raffles/${raffle.id}/draw`, { winners: 1 }), 503);
  expect((await secondApi.get(`/raffles/${raffle.id}`)).body.winners).toBeNull();
  await expectConsistentLedger(settings.DATABASE_URL);
}, 60_000);
