import { LockService } from '@app/cache';
import { expect, jest, test } from '@jest/globals';
import { RaffleService } from '../../../apps/api/src/index.js';
import {
  type Api,
  expectProblem,
  runSql,
  waitForBlockedQueries,
  waitForBlockedQuery,
} from '../../support/api.js';
import { waitUntil } from '../../support/test-utils.js';
import { countByStatus, createShoppers, lockRows, setUpTwoInstances } from '../../support/trade.js';

let apiA: Api, apiB: Api, databaseUrl: string;
setUpTwoInstances((...started) => ([apiA, apiB, databaseUrl] = started));

async function createRaffle(entrantCount: number) {
  const { id } = await apiA.create('/raffles', { title: 'Bread' });
  const users = await createShoppers(databaseUrl, entrantCount, 0);
  for (const user of users)
    expect((await user.getClient(apiB).post(`/raffles/${id}/enter`)).status).toBe(204);
  return {
    id,
    users,
    drawWinners: (api: Api, winners: unknown) => api.post(`/raffles/${id}/draw`, { winners }),
  };
}

test('a user enters once, and entrants are listed as public profiles', async () => {
  const { id, users } = await createRaffle(2);
  const [ann] = await createShoppers(databaseUrl, 1);
  const entries = await Promise.all(
    [apiA, apiB, apiA, apiB].map((api) => ann.getClient(api).post(`/raffles/${id}/enter`)),
  );
  expect(countByStatus(entries)).toEqual({ 204: 1, 409: 3 });
  expectProblem(await ann.getClient(apiA).post('/raffles/999999/enter'), 404, 'id');
  expectProblem(await ann.getClient(apiA).post(`/raffles/${id}/draw`, { winners: 1 }), 401);

  const first = (await apiA.get(`/raffles/${id}/entrants?pageSize=2`)).body;
  const last = (await apiB.get(`/raffles/${id}/entrants?cursor=${first.nextCursor}`)).body;
  expect(first.items[0]).toEqual((await apiA.get(`/users/${ann.id}`)).body);
  expect([...first.items, ...last.items].map((user) => user.id)).toEqual([ann.id, users[1].id, users[0].id]);
  expect((await apiB.get('/raffles?pageSize=1')).body.items).toEqual([{ id, title: 'Bread', drawnAt: null }]);
});

test('exactly one of several concurrent draws succeeds, and it closes the raffle', async () => {
  const { id, users, drawWinners } = await createRaffle(6);
  expectProblem(await drawWinners(apiA, 7), 409, 'winners');
  expectProblem(await drawWinners(apiA, 0), 400, 'winners');
  const responses = await Promise.all([apiA, apiB, apiA, apiB].map((api) => drawWinners(api, 3)));
  expect(countByStatus(responses)).toEqual({ 200: 1, 409: 3 });
  const drawn = responses.find(({ status }) => status === 200)!.body;
  expect(users.filter((user) => drawn.winners.includes(user.id))).toHaveLength(3);
  expect((await apiB.get(`/raffles/${id}`)).body).toEqual(drawn);

  const [lateEntrant] = await createShoppers(databaseUrl, 1);
  expectProblem(await lateEntrant.getClient(apiA).post(`/raffles/${id}/enter`), 409, 'id');
  await expect(runSql(databaseUrl, `UPDATE raffles SET winners = '{}' WHERE id = ${id}`)).rejects.toThrow(
    'drawn once',
  );
});

test('a draw waits for the distributed lock', async () => {
  const { id, drawWinners } = await createRaffle(1);
  using usingSpy = jest.spyOn(apiA.app.get(LockService), 'using');
  const lock = await apiB.app.get(LockService).acquire(`raffle:${id}`);
  const drawRequest = drawWinners(apiA, 1);
  await waitUntil(() => usingSpy.mock.calls.length);
  expect((await apiA.get(`/raffles/${id}`)).body.winners).toBeNull();
  await lock[Symbol.asyncDispose]();
  expect((await drawRequest).status).toBe(200);
});

test('the row lock allows only one draw even if the distributed lock admits two', async () => {
  const { id, drawWinners } = await createRaffle(3);
  using _bypassedLock = jest
    .spyOn(apiB.app.get(LockService), 'using')
    .mockImplementation((_, work: any) => work());
  await using rowLock = await lockRows(databaseUrl, 'raffles', `id = ${id}`);
  const draws = Promise.all([drawWinners(apiA, 1), drawWinners(apiB, 2)]);
  await waitForBlockedQueries(databaseUrl, 2);
  await rowLock.release();
  expect(countByStatus(await draws)).toEqual({ 200: 1, 409: 1 });
});

test('rejects an entry that was blocked by a draw', async () => {
  const { id, drawWinners } = await createRaffle(1);
  const [lateEntrant] = await createShoppers(databaseUrl, 1);
  await using rowLock = await lockRows(databaseUrl, 'raffles', `id = ${id}`);
  const drawRequest = drawWinners(apiA, 1);
  await waitForBlockedQuery(databaseUrl);
  const entry = lateEntrant.getClient(apiB).post(`/raffles/${id}/enter`);
  await waitForBlockedQueries(databaseUrl, 2);
  await rowLock.release();
  expect([(await drawRequest).status, (await entry).status]).toEqual([200, 409]);
});

test('every entrant has the same probability of winning', async () => {
  const users = await createShoppers(databaseUrl, 4, 0);
  const raffles = await runSql(
    databaseUrl,
    `WITH new AS (INSERT INTO raffles (title) SELECT 'Fair' FROM generate_series(1, 200) RETURNING id),
     entries AS (
       INSERT INTO raffle_entries SELECT id, unnest('{${users.map(({ id }) => id).join()}}'::uuid[]) FROM new)
     SELECT id FROM new`,
  );
  const winners: string[] = [];
  for (const { id } of raffles)
    winners.push(...(await apiA.app.get(RaffleService).drawWinners(id, { winners: 2 })).winners!);
  // Each user's win count has a mean of 100 and a standard deviation of 7.1. With a uniform draw, the
  // probability that it deviates by 45 or more is below 1e-9.
  for (const { id } of users)
    expect(Math.abs(winners.filter((winnerId) => winnerId === id).length - 100)).toBeLessThan(45);
}, 60_000);
