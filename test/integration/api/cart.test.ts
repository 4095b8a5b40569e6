import { expect, test } from '@jest/globals';
import { MAX_CART_ITEMS } from '../../../apps/api/src/shop/payments/payment.schemas.js';
import {
  type Api,
  expectProblem,
  runSql,
  waitForBlockedQueries,
  waitForBlockedQuery,
  countLockWaiters,
} from '../../support/api.js';
import { waitUntil } from '../../support/test-utils.js';
import {
  countByStatus,
  createKeyHeader,
  createShoppers,
  createVoucher,
  getStock,
  lockRows,
  setUpTwoInstances,
} from '../../support/trade.js';

let apiA: Api, apiB: Api, databaseUrl: string;
setUpTwoInstances((...started) => ([apiA, apiB, databaseUrl] = started));

async function createShopperWithCart(...vouchers: { id: number }[]) {
  const [user] = await createShoppers(databaseUrl, 1);
  const addItem = (voucherId: number, overrides = {}, api = apiA) =>
    user.getClient(api).post('/cart/items', { voucherId, ...overrides });
  for (const { id } of vouchers) expect((await addItem(id)).status).toBe(200);
  return {
    ...user,
    addItem,
    getCart: async () => (await user.getClient(apiB).get('/cart')).body,
    checkOut: (api: Api, body?: object, key?: string) =>
      user.getClient(api).post('/cart/checkout', body, createKeyHeader(key)),
  };
}

test("adds, updates, counts and removes items in the requesting user's cart only", async () => {
  const [tea, cake] = [await createVoucher(apiA), await createVoucher(apiA, { title: 'Cake', price: 30 })];
  const [ann, eve] = [await createShopperWithCart(tea, cake), await createShopperWithCart()];
  expect((await ann.addItem(tea.id, { quantity: 2 }, apiB)).body).toMatchObject({ count: 4, total: 330 });
  await ann.getClient(apiA).patch(`/cart/items/${cake.id}`, { quantity: 5 });
  expectProblem(await eve.getClient(apiA).patch(`/cart/items/${cake.id}`, { quantity: 1 }), 404, 'id');
  await eve.getClient(apiA).delete(`/cart/items/${cake.id}`);
  await eve.getClient(apiA).delete('/cart');
  expect(await eve.getCart()).toEqual({ items: [], count: 0, total: 0 });
  expect((await ann.getClient(apiB).get('/cart/count')).body).toEqual({ count: 8 });

  expect((await ann.getClient(apiA).delete(`/cart/items/${tea.id}`)).status).toBe(204);
  expect(await ann.getCart()).toMatchObject({
    items: [{ voucherId: cake.id, quantity: 5, price: 30, voucher: { title: 'Cake' } }],
    total: 150,
  });
  await ann.getClient(apiA).delete('/cart');
  expectProblem(await ann.checkOut(apiA), 409, 'cart');
  expectProblem(await apiA.get('/cart'), 401);
});

test('enforces the cart limits, also for concurrent requests', async () => {
  const tea = await createVoucher(apiA);
  const ann = await createShopperWithCart(tea);
  expectProblem(await ann.addItem(999_999), 400, 'voucherId');
  expectProblem(await ann.addItem(tea.id, { quantity: 0 }), 400, 'quantity');
  expectProblem(await ann.addItem(tea.id, { quantity: 100 }), 409, 'quantity');
  const extraVouchers = await runSql(
    databaseUrl,
    `INSERT INTO vouchers (shop_id, title, price, stock)
     SELECT ${tea.shopId}, 'More', 1, 1 FROM generate_series(1, ${MAX_CART_ITEMS + 5}) RETURNING id`,
  );
  const responses = await Promise.all(
    extraVouchers.map(({ id }, index) => ann.addItem(id, {}, index % 2 ? apiA : apiB)),
  );
  expect(countByStatus(responses)).toEqual({ 200: MAX_CART_ITEMS - 1, 409: 6 });

  let receipt;
  const queries = await apiA.captureQueries(async () => (receipt = (await ann.checkOut(apiA)).body));
  expect(receipt.orders).toHaveLength(MAX_CART_ITEMS);
  expect(queries.length).toBeLessThan(20);
});

test('checkout orders every item and clears the cart, and a retry returns the same receipt', async () => {
  const [tea, cake] = [await createVoucher(apiA, { stock: 1 }), await createVoucher(apiA, { price: 30 })];
  const ann = await createShopperWithCart(cake, tea, cake);
  const [first, duplicate] = await Promise.all(
    [apiA, apiB].map((api) => ann.checkOut(api, { total: 160 }, 'key')),
  );
  expect(first).toMatchObject({
    status: 201,
    body: { total: 160, orders: [{ voucherId: tea.id }, { voucherId: cake.id, quantity: 2 }] },
  });
  expect(duplicate.body).toEqual(first.body);
  expect((await ann.getCart()).items).toEqual([]);

  await ann.addItem(tea.id);
  expect((await ann.checkOut(apiB, { total: 160 }, 'key')).body).toEqual(first.body);
  expect([await ann.getBalance(apiA), await getStock(apiA, cake.id), (await ann.getCart()).count]).toEqual([
    840, 8, 1,
  ]);
});

test.each([
  [{ stock: 0 }, 'voucherId ID is sold out'],
  [{ endsAt: '2020-01-01T00:00:00Z' }, 'voucherId ID is no longer on sale'],
  [{ price: 101 }, 'price is not the current price of voucher ID'],
  [{ price: 99 }, 'price is not the current price of voucher ID'],
])(
  'after the patch %j to the last voucher, checkout reports that voucher and orders nothing',
  async (patch, detail) => {
    const [tea, cake] = [await createVoucher(apiA), await createVoucher(apiA)];
    const ann = await createShopperWithCart(tea, cake);
    await apiA.patch(`/vouchers/${cake.id}`, patch);
    const response = await ann.checkOut(apiB);
    expectProblem(response, 409);
    expect(response.body.detail).toContain(detail.replace('ID', cake.id));
    expect([await ann.getBalance(apiA), await getStock(apiA, tea.id), (await ann.getCart()).count]).toEqual([
      1000, 10, 2,
    ]);
  },
);

test('applies a new price only after the buyer has confirmed it', async () => {
  const tea = await createVoucher(apiA);
  const ann = await createShopperWithCart(tea);
  await apiA.patch(`/vouchers/${tea.id}`, { price: 150 });
  await ann.addItem(tea.id);
  await ann.getClient(apiA).patch(`/cart/items/${tea.id}`, { quantity: 3 });
  expect((await ann.getCart()).items).toMatchObject([{ price: 100, voucher: { price: 150 } }]);
  expectProblem(await ann.checkOut(apiA), 409, 'price');
  expectProblem(await ann.addItem(tea.id, { price: 1 }), 409, 'price');
  expectProblem(await ann.getClient(apiA).patch(`/cart/items/${tea.id}`, { price: 1 }), 409, 'price');

  await ann.getClient(apiA).patch(`/cart/items/${tea.id}`, { price: 150 });
  expectProblem(await ann.checkOut(apiA, { total: 300 }), 409, 'total');
  expect((await ann.checkOut(apiA, { total: 450 })).body.total).toBe(450);
});

test('rejects a checkout if the price changes while it waits for the voucher row lock', async () => {
  const tea = await createVoucher(apiA);
  const ann = await createShopperWithCart(tea);
  await using rowLock = await lockRows(databaseUrl, 'vouchers', `id = ${tea.id}`);
  const checkout = ann.checkOut(apiA);
  await waitForBlockedQuery(databaseUrl);
  await rowLock.query(`UPDATE vouchers SET price = 500 WHERE id = ${tea.id}`);
  await rowLock.release();
  expectProblem(await checkout, 409, 'price');
});

test('an item added during a checkout stays in the cart', async () => {
  const tea = await createVoucher(apiA);
  const ann = await createShopperWithCart(tea);
  await using rowLock = await lockRows(databaseUrl, 'vouchers', `id = ${tea.id}`);
  const checkout = ann.checkOut(apiA);
  await waitForBlockedQuery(databaseUrl);
  let isAdded = false;
  const addRequest = ann.addItem(tea.id, { quantity: 4 }, apiB).finally(() => (isAdded = true));
  await waitUntil(async () => isAdded || (await countLockWaiters(databaseUrl)) === 2);
  await rowLock.release();
  await addRequest;
  expect([(await checkout).body.total, (await ann.getCart()).count]).toEqual([100, 4]);
});

test('carts filled in opposite orders do not deadlock', async () => {
  const [tea, cake] = [await createVoucher(apiA), await createVoucher(apiA)];
  const [ann, bob] = [await createShopperWithCart(tea, cake), await createShopperWithCart(cake, tea)];
  await using rowLock = await lockRows(databaseUrl, 'vouchers', `id IN (${tea.id}, ${cake.id})`);
  const checkouts = Promise.all([ann.checkOut(apiA), bob.checkOut(apiB)]);
  await waitForBlockedQueries(databaseUrl, 2);
  await rowLock.release();
  expect(countByStatus(await checkouts)).toEqual({ 201: 2 });
});

test("a refund does not deadlock with its buyer's checkout", async () => {
  const [tea, cake] = [await createVoucher(apiA), await createVoucher(apiA)];
  const ann = await createShopperWithCart(tea, cake);
  const order = (await ann.placeOrder(apiA, cake.id)).body;
  await using rowLock = await lockRows(databaseUrl, 'vouchers', `id = ${tea.id}`);
  const checkout = ann.checkOut(apiA);
  await waitForBlockedQuery(databaseUrl);
  const refund = ann.getClient(apiB).post(`/orders/${order.id}/refund`);
  await waitForBlockedQueries(databaseUrl, 2);
  await rowLock.release();
  expect([(await checkout).status, (await refund).status]).toEqual([201, 200]);
});
