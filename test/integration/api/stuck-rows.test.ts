import { expect, test } from '@jest/globals';
import { Database } from '../../../apps/api/src/common/database/database.js';
import { RESERVE_PERMITS, TOTAL_PERMITS } from '../../../apps/api/src/common/database/keyed-semaphore.js';
import { startPrivatePgBouncer } from '../../../scripts/servers/pgbouncer.ts';
import {
  connectToDatabase,
  createSettings,
  logIn,
  runSql,
  startApi,
  waitForBlockedQueries,
  countLockWaiters,
} from '../../support/api.js';
import { createTempDirectory } from '../../support/servers.js';
import { waitUntil } from '../../support/test-utils.js';
import { countByStatus, createShoppers, getStock, lockRows } from '../../support/trade.js';

// The cases run concurrently, because each waits for the real statement timeout.
test.concurrent.each(['directly', 'through PgBouncer'])(
  'a locked shop fails only its own writers, which change nothing, when connected %s',
  async (route) => {
    const settings = await createSettings({ SAMPLE_DATA: 'true' });
    const databaseUrl = settings.DATABASE_URL;
    await using pooler =
      route === 'directly' ? undefined : await startPrivatePgBouncer(createTempDirectory(), databaseUrl);
    await using api = await startApi({ ...settings, DATABASE_URL: pooler?.url ?? databaseUrl });
    const user = await logIn(api);
    await using session = await connectToDatabase(databaseUrl);
    await session.query('BEGIN; SELECT FROM shops WHERE id = 1 FOR UPDATE; LOCK TABLE raffles');

    const blockedRead = api.get('/raffles');
    const writes = Array.from({ length: 10 }, () => [
      api.patch('/shops/1', { area: 'Blocked' }),
      user.post('/shops/1/reviews', { rating: 1, text: 'Blocked' }),
      user.put('/shops/1/favourite'),
      api.post('/shops/1/vouchers', { title: 'Blocked', price: 1, stock: 1 }),
    ]).flat();
    await waitUntil(async () => (await countLockWaiters(databaseUrl)) >= 3);
    for (const response of [
      await api.get('/health/ready'),
      await user.get('/wallet'),
      await api.patch('/shops/2', { area: 'Free' }),
    ])
      expect(response).toMatchObject({ status: 200 });

    expect(new Set((await Promise.all(writes)).map(({ body }) => body.type))).toEqual(
      new Set(['/problems/too-many-concurrent-writes', '/problems/database-timeout']),
    );
    expect((await blockedRead).body.type).toBe('/problems/database-timeout');
    expect(await countLockWaiters(databaseUrl)).toBe(0);
    await session.query('COMMIT');
    expect((await api.patch('/shops/1', { score: 1 })).body).toMatchObject({
      score: 1,
      area: expect.not.stringMatching('Blocked'),
    });
    expect(await runSql(api.databaseUrl, 'SHOW statement_timeout')).toEqual([{ statement_timeout: '0' }]);
  },
  60_000,
);

test('other writes succeed while locked rows block the holders of all permits', async () => {
  await using api = await startApi(await createSettings({ SAMPLE_DATA: 'true' }));
  const { databaseUrl } = api;
  const voucher = await api.create('/shops/12/vouchers', { title: 'Free', price: 1, stock: 1 });
  const [buyer] = await createShoppers(databaseUrl, 1);
  // A busy machine must not time out the writes that no lock blocks.
  Object.assign(api.app.get(Database)['rowSemaphore'], { stallTimeoutMs: 1000, acquireTimeoutMs: 9000 });
  const lockedIds = Array.from({ length: TOTAL_PERMITS + RESERVE_PERMITS }, (_, index) => index + 1);
  await using rowLock = await lockRows(databaseUrl, 'shops', `id IN (${lockedIds.join()})`);

  const blockedWrites = Promise.all(lockedIds.map((id) => api.patch(`/shops/${id}`, { area: 'Blocked' })));
  await waitForBlockedQueries(databaseUrl, lockedIds.length);
  expect(await getStock(api, voucher.id)).toBe(1);
  expect((await buyer.placeOrder(api, voucher.id)).status).toBe(201);
  expect(await getStock(api, voucher.id)).toBe(0);
  expect((await api.patch('/shops/12', { typeId: 999 })).status).toBe(400);
  expect((await api.patch('/shops/12', { area: 'Free' })).status).toBe(200);
  await waitForBlockedQueries(databaseUrl, TOTAL_PERMITS);

  await rowLock.release();
  expect(countByStatus(await blockedWrites)).toEqual({ 200: lockedIds.length });
  expect(await api.getShopIds({ area: 'Blocked' })).toEqual(lockedIds);
});
