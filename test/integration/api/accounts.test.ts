import { describe, expect, test } from '@jest/globals';
import { startCodeInbox } from '../../../scripts/support/code-inbox.ts';
import {
  ADMIN_TOKEN,
  type Api,
  type ApiResponse,
  connectToDatabase,
  createSettings,
  expectProblem,
  logIn,
  runSql,
  startApi,
  waitForBlockedQueries,
} from '../../support/api.js';
import { logInByCode, postAnonymously, requestCode } from '../../support/login.js';
import { createReview, followUsers, getBody } from '../../support/people.js';
import {
  createKeyHeader,
  createShoppers,
  createVoucher,
  getStock,
  setUpTwoInstances,
} from '../../support/trade.js';

let apiA: Api;
let apiB: Api;
let admin: ReturnType<Api['as']>;
let databaseUrl: string;
setUpTwoInstances((...started) => {
  [apiA, apiB, databaseUrl] = started;
  admin = apiA.as(ADMIN_TOKEN);
});

const findByPhone = (client: typeof admin, phone: string) => client.post('/users/lookup', { phone });

describe('the admin', () => {
  test('removes a review on every instance', async () => {
    const { shopId } = await createVoucher(apiA);
    const reviewId = await createReview(await logIn(apiA), shopId);
    await getBody(apiB, `/reviews/${reviewId}`);
    expect((await admin.delete(`/admin/reviews/${reviewId}`)).status).toBe(204);
    expectProblem(await apiB.get(`/reviews/${reviewId}`), 404);
    expectProblem(await admin.delete(`/admin/reviews/${reviewId}`), 404, 'id');
  });

  test('finds a user by a phone number in any format, even a stored one of an impossible length', async () => {
    const user = await admin.create('/users', { phone: '+12025550166', nickname: 'found' });
    expect((await findByPhone(admin, '001 (202) 555-0166')).body).toEqual({ ...user, phone: '+12025550166' });
    expectProblem(await findByPhone(admin, '+12025550167'), 404, 'phone');
    await runSql(databaseUrl, `INSERT INTO users (phone, nickname) VALUES ('+1202555016', 'short')`);
    expect((await findByPhone(admin, '+1 202 555 016')).body.nickname).toBe('short');
  });

  test("reads a user's orders, wallet and ledger, and refunds an order once", async () => {
    const [buyer] = await createShoppers(databaseUrl, 1);
    const { id: voucherId } = await createVoucher(apiA);
    const { body: order } = await buyer!.placeOrder(apiA, voucherId);
    expect((await getBody(admin, `/users/${buyer!.id}/orders`)).items).toEqual([order]);
    expect(await getBody(admin, `/users/${buyer!.id}/wallet`)).toEqual({ balance: 900 });

    expect((await admin.post('/orders/refund', { orderId: order.id })).body.status).toBe('refunded');
    expectProblem(await admin.post('/orders/refund', { orderId: order.id }), 409, 'orderId');
    expectProblem(await admin.post('/orders/redeem', { orderId: order.id }), 409, 'orderId');
    const { items } = await getBody(admin, `/users/${buyer!.id}/wallet/ledger`);
    expect(items[0]).toMatchObject({ kind: 'refund', balance: 1000 });
    expect(await getStock(apiB, voucherId)).toBe(10);

    const unknownId = crypto.randomUUID();
    for (const path of ['/orders/refund', '/orders/redeem'])
      expectProblem(await admin.post(path, { orderId: unknownId }), 404, 'orderId');
    for (const path of ['orders', 'wallet', 'wallet/ledger'])
      expectProblem(await admin.get(`/users/${unknownId}/${path}`), 404, 'id');
  });
});

describe('account deletion', () => {
  test('removes personal data and logins everywhere, and keeps the ledger balanced', async () => {
    const [friend] = await createShoppers(databaseUrl, 1);
    const friendClient = friend!.getClient(apiB);
    const { id: voucherId, shopId } = await createVoucher(apiA);
    const { id } = await admin.create('/users', { phone: '+12025550155', nickname: 'leaving' });
    const [user, otherLogin] = [await logIn(apiA, { id }), await logIn(apiB, { id })];
    await admin.post(`/users/${id}/wallet/credit`, { amount: 500, note: 'Private' }, createKeyHeader());
    const { body: order } = await user.post('/orders', { voucherId }, createKeyHeader());
    const [ownReview, likedReview] = [
      await createReview(user, shopId),
      await createReview(friendClient, shopId),
    ];
    const raffle = await admin.create('/raffles', { title: 'Bread' });
    await user.post(`/raffles/${raffle.id}/enter`);
    await user.post('/cart/items', { voucherId });
    await user.put(`/reviews/${likedReview}/like`);
    await user.get(`/shops/${shopId}`);
    await followUsers(user, friend!);
    await followUsers(friendClient, user);
    for (const path of ['/me', `/users/${id}`, `/reviews/${ownReview}`]) await getBody(otherLogin, path);
    expect((await getBody(apiB, `/reviews/${likedReview}`)).likes).toBe(1);

    expect((await user.delete('/me')).body.type).toBe('/problems/wallet-not-empty');
    expect((await user.delete('/me?forfeitBalance=true')).status).toBe(204);

    for (const login of [user, otherLogin]) expectProblem(await login.get('/cart'), 401);
    for (const path of [`/users/${id}`, `/reviews/${ownReview}`]) expectProblem(await apiB.get(path), 404);
    expect((await getBody(apiB, `/reviews/${likedReview}`)).likes).toBe(0);
    expect((await getBody(apiB, `/users/${friend!.id}/followers`)).items).toEqual([]);
    const findTablesContaining = async (text: string) =>
      (
        await runSql(
          databaseUrl,
          `SELECT tablename FROM pg_tables WHERE schemaname = 'public'
           AND strpos(query_to_xml('TABLE ' || schemaname || '.' || tablename, false, false, '')::text, '${text}') > 0 ORDER BY 1`,
        )
      ).map(({ tablename }) => tablename);
    expect(await findTablesContaining(id)).toEqual(['holdings', 'ledger', 'orders', 'wallets']);
    expect(await findTablesContaining('+12025550155')).toEqual([]);
    expect(await findTablesContaining('Private')).not.toContain('ledger');

    expect((await friend!.sendTransfer(apiA, user, 1)).body.type).toBe('/problems/account-deleted');
    expect((await admin.post('/orders/refund', { orderId: order.id })).body).toMatchObject({
      type: '/problems/account-deleted',
      errors: [{ field: 'orderId' }],
    });
    expect((await admin.post('/orders/redeem', { orderId: order.id })).status).toBe(200);
    expect(await getBody(admin, `/users/${id}/wallet`)).toEqual({ balance: 0 });
    expect((await getBody(admin, `/users/${id}/wallet/ledger`)).items[0]).toMatchObject({ balance: 0 });
    expect((await getBody(admin, `/users/${id}/orders`)).items).toMatchObject([{ id: order.id }]);
    await admin.create('/users', { phone: '+12025550155', nickname: 'returning' });
  });

  test('needs a recent login, and no wallet', async () => {
    const oldLogin = await logIn(apiA);
    await runSql(
      databaseUrl,
      `UPDATE logins SET started_at = now() - interval '11 min' WHERE user_id = '${oldLogin.id}'`,
    );
    expect((await oldLogin.delete('/me')).body.type).toBe('/problems/recent-login-required');
    expect((await (await logIn(apiA, { id: oldLogin.id })).delete('/me')).status).toBe(204);
  });
});

describe('account deletion does not deadlock with', () => {
  /** Starts `requests` in order while the rows of `rowQuery` are locked, and returns their statuses. */
  async function runBehindLock(rowQuery: string, ...requests: Array<() => Promise<ApiResponse>>) {
    await using blocker = await connectToDatabase(databaseUrl);
    await blocker.query(`BEGIN; ${rowQuery} FOR UPDATE`);
    const responses: Array<Promise<ApiResponse>> = [];
    for (const request of requests) {
      responses.push(request());
      await waitForBlockedQueries(databaseUrl, responses.length);
    }
    await blocker.query('COMMIT');
    return (await Promise.all(responses)).map(({ status }) => status);
  }

  /** Creates two users who have reviewed one shop and liked each other's review. */
  async function createReviewers() {
    const [{ shopId }, user, other] = await Promise.all([createVoucher(apiA), logIn(apiA), logIn(apiB)]);
    const [ownReview, otherReview] = [await createReview(user, shopId), await createReview(other, shopId)];
    await user.put(`/reviews/${otherReview}/like`);
    await other.put(`/reviews/${ownReview}/like`);
    return { shopId, user, other, path: `/reviews/${otherReview}` };
  }

  test.each([
    ['an edit of a review that the user liked', 200, 1, (other, path) => other.patch(path, { rating: 1 })],
    ['the removal of a review that the user liked', 204, 0, (other, path) => other.delete(path)],
    ["the deletion of that review's author", 204, 0, (other) => other.delete('/me')],
  ])('%s', async (_name, status, reviewCount, sendRequest) => {
    const { shopId, user, other, path } = await createReviewers();
    expect(
      await runBehindLock(
        `SELECT FROM shops WHERE id = ${shopId}`,
        () => user.delete('/me'),
        () => sendRequest(other, path),
      ),
    ).toEqual([204, status]);
    expect(await getBody(apiB, `/shops/${shopId}`)).toMatchObject({ reviewCount });
  });

  test('the deletion of a mutual follower', async () => {
    const [user, other, followee] = await Promise.all([logIn(apiA), logIn(apiB), logIn(apiA)]);
    await followUsers(user, other, followee);
    await followUsers(other, user, followee);
    expect(
      await runBehindLock(
        `SELECT FROM follows WHERE followee_id = '${followee.id}'`,
        () => user.delete('/me'),
        () => other.delete('/me'),
      ),
    ).toEqual([204, 204]);
    expect((await getBody(apiB, `/users/${followee.id}/follow-counts`)).followers).toBe(0);
  });
});

describe('phone numbers', () => {
  test('a national number works with PHONE_REGION, and only then', async () => {
    await using inbox = await startCodeInbox();
    await using api = await startApi(
      await createSettings({ PHONE_REGION: 'gb', CODE_WEBHOOK_URL: inbox.url }),
    );
    const { id } = await api.create('/users', { phone: '07700 900123', nickname: 'local' });
    expect((await logInByCode(api, inbox, '+447700900123')).id).toBe(id);
    await requestCode(api, inbox, '(07700) 900-123');
    const credentials = { phone: '０７７００ 900123', code: inbox.getCode('+447700900123') };
    expect((await postAnonymously(api, '/auth/login', credentials)).body.user.id).toBe(id);
    await api.patch(`/users/${id}`, { phone: '07700 900124' });
    expect((await findByPhone(api, '07700900124')).body).toMatchObject({ id, phone: '+447700900124' });
    await api.create('/users', { phone: '001 202 555 0142', nickname: 'abroad' });
    expectProblem(await api.post('/auth/code', { phone: '07700 9' }), 400, 'phone');
    const { errors } = (await api.post('/auth/code', { phone: '07700 90012345' })).body;
    expect(errors[0].message).toBe('has an impossible length for the country code +44');
    expectProblem(await admin.post('/users', { phone: '07700 900123', nickname: 'local' }), 400, 'phone');
  });

  test.each(['+1 202 555 014', '+1 202 555 01422', '+33 6 39 98 12 3'])(
    '%s has an impossible length',
    async (phone) => expectProblem(await admin.post('/users', { phone, nickname: 'typo' }), 400, 'phone'),
  );

  test.each(['+1 202 555 0177', '2025550177', '+4407700900123'])(
    'SQL cannot store %s, which no login would find',
    (phone) =>
      expect(
        runSql(databaseUrl, `INSERT INTO users (phone, nickname) VALUES ('${phone}', 'sql')`),
      ).rejects.toThrow('E.164'),
  );
});

test.each([
  ['infinity', null],
  ['-infinity', null],
  ['12345-01-01Z', '+012345-01-01T00:00:00.000Z'],
])('a review whose timestamps were set to %s in SQL is served', async (timestamp, expected) => {
  const [{ shopId }, author] = await Promise.all([createVoucher(apiA), logIn(apiA)]);
  await runSql(
    databaseUrl,
    `INSERT INTO reviews (shop_id, author_id, rating, text, created_at, edited_at)
     VALUES (${shopId}, '${author.id}', 3, 'Fair.', '${timestamp}', '${timestamp}')`,
  );
  const { items } = await getBody(apiB, `/shops/${shopId}/reviews`);
  expect(items).toMatchObject([{ createdAt: expected, editedAt: expected }]);
});
