import { expect, jest, test } from '@jest/globals';
import {
  PURGE_BATCH_SIZE,
  PURGE_INTERVAL_MS,
} from '../../../apps/api/src/shop/payments/idempotency.service.js';
import {
  type Api,
  createSettings,
  expectProblem,
  runSql,
  spawnApi,
  startApi,
  waitForBlockedQueries,
  waitForBlockedQuery,
} from '../../support/api.js';
import { waitUntil } from '../../support/test-utils.js';
import {
  createKeyHeader,
  createShoppers,
  createVoucher,
  getStock,
  lockRows,
  setUpTwoInstances,
} from '../../support/trade.js';

let apiA: Api, apiB: Api, databaseUrl: string;
setUpTwoInstances((...started) => ([apiA, apiB, databaseUrl] = started));

test('a duplicate of an in-flight request waits for it and returns its result', async () => {
  const { id } = await createVoucher(apiA, { stock: 1 });
  const [ann] = await createShoppers(databaseUrl, 1);
  await using rowLock = await lockRows(databaseUrl, 'vouchers', `id = ${id}`);
  const duplicateRequests = Promise.all(
    [apiA, apiB, apiA, apiB, apiA].map((api) => ann.placeOrder(api, id, { key: 'key' })),
  );
  await waitForBlockedQueries(databaseUrl, 4);
  await rowLock.release();
  const responses = await duplicateRequests;
  for (const response of responses) expect(response).toMatchObject({ status: 201, body: responses[0].body });
  expect(await ann.getBalance(apiA)).toBe(900);
});

test('a retry pays once if the first instance was killed during or after the transaction', async () => {
  const { id } = await createVoucher(apiA, { stock: 2 });
  const [ann] = await createShoppers(databaseUrl, 1);
  await using serviceToKill = spawnApi(await createSettings({ DATABASE_URL: databaseUrl }));
  const first = await serviceToKill.waitUntilListening();
  const paid = await ann.placeOrder(first, id, { key: 'committed' });
  await using rowLock = await lockRows(databaseUrl, 'vouchers', `id = ${id}`);
  const interruptedRequest = ann
    .placeOrder(first, id, { key: 'interrupted' })
    .catch(() => 'connection closed');
  await waitForBlockedQuery(databaseUrl);
  serviceToKill.child.kill('SIGKILL');
  expect(await interruptedRequest).toBe('connection closed');

  const retry = ann.placeOrder(apiA, id, { key: 'interrupted' });
  await waitForBlockedQueries(databaseUrl, 2);
  await rowLock.release();
  expect((await retry).status).toBe(201);
  expect((await ann.placeOrder(apiB, id, { key: 'committed' })).body).toEqual(paid.body);
  expect([await ann.getBalance(apiA), await getStock(apiA, id)]).toEqual([800, 0]);
}, 60_000);

test('a retry returns the original result after the order and the voucher have changed', async () => {
  const { id } = await createVoucher(apiA);
  const [ann] = await createShoppers(databaseUrl, 1, 100);
  const first = await ann.placeOrder(apiA, id, { key: 'key' });
  await ann.getClient(apiA).post(`/orders/${first.body.id}/refund`);
  await apiA.patch(`/vouchers/${id}`, { stock: 0, price: 999, endsAt: '2020-01-01T00:00:00Z' });
  const equivalentBody = { quantity: 1, voucherId: `0${id}` };
  expect(await ann.getClient(apiB).post('/orders', equivalentBody, createKeyHeader('"key"'))).toMatchObject({
    status: 201,
    body: first.body,
  });
  expect(await ann.getBalance(apiA)).toBe(100);
});

test('rejects a key that is reused for a different request, and scopes keys to their user', async () => {
  const { id } = await createVoucher(apiA);
  const [ann, eve] = await createShoppers(databaseUrl, 2);
  const first = await ann.placeOrder(apiA, id, { key: 'key' });
  expectProblem(await ann.placeOrder(apiB, id, { key: 'key', quantity: 2 }), 422, 'Idempotency-Key');
  expectProblem(await ann.sendTransfer(apiB, eve, 100, 'key'), 422, 'Idempotency-Key');
  const other = await eve.placeOrder(apiB, id, { key: 'key' });
  expect(other.status).toBe(201);
  expect(other.body.id).not.toBe(first.body.id);
  expect([await ann.getBalance(apiA), await eve.getBalance(apiA)]).toEqual([900, 900]);
});

test('a rejected request does not consume its key', async () => {
  const { id } = await createVoucher(apiA, { price: 1500 });
  const [ann, bob] = await createShoppers(databaseUrl, 2);
  expectProblem(await ann.placeOrder(apiA, id, { key: 'key' }), 409, 'balance');
  await bob.sendTransfer(apiA, ann, 500);
  expect((await ann.placeOrder(apiB, id, { key: 'key' })).status).toBe(201);
});

test('rejects a payment with a missing or invalid key', async () => {
  const { id } = await createVoucher(apiA);
  const [ann] = await createShoppers(databaseUrl, 1);
  expectProblem(await ann.getClient(apiA).post('/orders', { voucherId: id }), 400, 'Idempotency-Key');
  for (const key of ['', '""', 'k'.repeat(256), 'clé']) {
    expectProblem(await ann.placeOrder(apiA, id, { key }), 400, 'Idempotency-Key');
  }
  expect(await ann.getBalance(apiA)).toBe(1000);
});

test('a key expires after 24 hours, and is then purged', async () => {
  const [ann, bob] = await createShoppers(databaseUrl, 2);
  const setKeyAge = (interval: string) =>
    runSql(databaseUrl, `UPDATE idempotency_keys SET created_at = now() - interval '${interval}'`);
  await ann.sendTransfer(apiA, bob, 1, 'key');
  await setKeyAge('23:59:00');
  expect((await ann.sendTransfer(apiB, bob, 1, 'key')).body.balance).toBe(999);
  await setKeyAge('24:01:00');
  expect((await ann.sendTransfer(apiB, bob, 2, 'key')).body.balance).toBe(997);

  await runSql(
    databaseUrl,
    `INSERT INTO idempotency_keys (id, fingerprint, created_at)
     SELECT int4send(n), '', now() - interval '2 days' FROM generate_series(0, ${2 * PURGE_BATCH_SIZE}) n`,
  );
  using setIntervalSpy = jest.spyOn(globalThis, 'setInterval');
  await using _thirdApi = await startApi(await createSettings({ DATABASE_URL: databaseUrl }));
  for (const [callback, intervalMs] of setIntervalSpy.mock.calls)
    if (intervalMs === PURGE_INTERVAL_MS) callback();
  await waitUntil(async () => (await runSql(databaseUrl, 'SELECT FROM idempotency_keys')).length === 1);
  expect((await ann.sendTransfer(apiA, bob, 2, 'key')).body.balance).toBe(997);
});
