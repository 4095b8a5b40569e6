import { afterAll, beforeAll, beforeEach, expect, jest, test } from '@jest/globals';
import * as fc from 'fast-check';
import { DiscoveryRepository } from '../../../apps/api/src/shop/discovery/discovery.repository.js';
import {
  type Api,
  connectToDatabase,
  createSettings,
  expectProblem,
  runSql,
  runSqlAndEvict,
  startApi,
  waitForAssertion,
} from '../../support/api.js';

let writer: Api;
let reader: Api;

const createShopAt = async (
  latitude: number | null,
  longitude: number | null,
  overrides = {},
): Promise<number> =>
  (await writer.create('/shops', { name: 'Shop', typeId: 1, latitude, longitude, ...overrides })).id;

async function findNear(latitude: number | string, longitude: number | string, overrides = {}) {
  const query = new URLSearchParams({ latitude: `${latitude}`, longitude: `${longitude}`, ...overrides });
  const response = await reader.get(`/shops/near?${query.toString()}`);
  expect(response).toMatchObject({ status: 200 });
  return response.body.map(({ id, distance }) => [id, distance]);
}

const getIds = (results: number[][]) => results.map(([id]) => id);

function computeHaversineDistance(from: number[], to: number[]): number {
  const [lat1, lon1, lat2, lon2] = [...from, ...to].map((degrees) => (degrees * Math.PI) / 180);
  const haversine =
    Math.sin((lat2 - lat1) / 2) ** 2 + Math.cos(lat1) * Math.cos(lat2) * Math.sin((lon2 - lon1) / 2) ** 2;
  return 2 * 6_371_008.8 * Math.asin(Math.min(1, Math.sqrt(haversine)));
}

/** Inserts `count` shops, evenly distributed over the Earth on a Fibonacci spiral. */
async function insertEvenlySpacedShops(count: number) {
  const rows = await runSqlAndEvict(
    writer,
    `INSERT INTO shops (name, type_id, latitude, longitude)
     SELECT 'Shop', 1, asind(2.0 * n / ${count + 1} - 1), (n * 137.508) % 360 - 180 FROM generate_series(1, ${count}) n
     RETURNING id, latitude, longitude`,
  );
  return rows;
}

beforeAll(async () => {
  const settings = await createSettings();
  [writer, reader] = await Promise.all([startApi(settings), startApi(settings)]);
  for (const name of ['First', 'Second']) await writer.create('/shop-types', { name });
});
beforeEach(() => runSqlAndEvict(writer, 'DELETE FROM shops'));
afterAll(() => Promise.all([writer.close(), reader.close()]));

test('returns complete shops, nearest first, and omits those without coordinates', async () => {
  const [far, nearest] = [await createShopAt(1, 0), await createShopAt(0, 0.001)];
  await Promise.all([createShopAt(null, null), createShopAt(0, null), createShopAt(null, 0)]);
  expect((await reader.get('/shops/near?latitude=0&longitude=0')).body).toEqual([
    { ...(await reader.get(`/shops/${nearest}`)).body, distance: 111 },
    { ...(await reader.get(`/shops/${far}`)).body, distance: 111_195 },
  ]);
  expect(await reader.captureQueries(() => findNear(' +0.0 ', '−0e1'))).toEqual([]);
  expect(getIds(await findNear(0, 0, { radius: 111_194 }))).toEqual([nearest]);
  expect(getIds(await findNear(0, 0, { radius: 111_195 }))).toEqual([nearest, far]);
});

test('measures distances across the date line', async () => {
  const [sameSide, across, onDateLine] = [
    await createShopAt(0, 179),
    await createShopAt(0, -179.9),
    await createShopAt(0, -180),
  ];
  const expected = [
    [onDateLine, 0],
    [across, 11_120],
    [sameSide, 111_195],
  ];
  expect(await findNear(0, 180)).toEqual(expected);
  expect(await findNear(0, -180)).toEqual(expected);
  expect(getIds(await findNear(0, 179.9, { radius: 30_000 }))).toEqual([onDateLine, across]);
  expect((await findNear(0, 0)).at(-1)).toEqual([onDateLine, 20_015_114]);
});

test.each([1, -1])(
  'measures distances across a pole, and ignores longitude at the pole (%i)',
  async (hemisphereSign) => {
    const sameSide = await createShopAt(89 * hemisphereSign, 10);
    const beyond = await createShopAt(89.9 * hemisphereSign, -170);
    const pole = await createShopAt(90 * hemisphereSign, 77);
    expect(await findNear(89.9 * hemisphereSign, 10)).toEqual([
      [pole, 11_120],
      [beyond, 22_239],
      [sameSide, 100_076],
    ]);
    expect(await findNear(90 * hemisphereSign, -5, { radius: 0 })).toEqual([[pole, 0]]);
  },
);

test('matches a brute-force search for arbitrary points', async () => {
  const shops = await insertEvenlySpacedShops(2000);
  await runSql(writer.databaseUrl, 'ANALYZE shops');
  const createDegreesArbitrary = (limit: number) =>
    fc.integer({ min: -limit * 1000, max: limit * 1000 }).map((n) => n / 1000);
  await fc.assert(
    fc.asyncProperty(createDegreesArbitrary(90), createDegreesArbitrary(180), async (latitude, longitude) => {
      const expected = shops
        .map((shop) => [
          shop.id,
          computeHaversineDistance([latitude, longitude], [shop.latitude, shop.longitude]),
        ])
        .sort((a, b) => a[1] - b[1])
        .map(([id, distance]) => [id, Math.round(distance)]);
      expect(await findNear(latitude, longitude, { page: 2, pageSize: 7 })).toEqual(expected.slice(7, 14));
    }),
    { seed: 6, numRuns: 40 },
  );
});

test('reads only the nearest shops, through the GiST index', async () => {
  await insertEvenlySpacedShops(5000);
  await runSql(writer.databaseUrl, 'ANALYZE shops');
  const [query] = await reader.captureQueries(() => findNear(12, 34));
  const explain = `EXPLAIN (ANALYZE) ${query!.replaceAll('$1', '12').replaceAll('$2', '34')}`;
  const plan = (await runSql(writer.databaseUrl, explain)).flatMap(Object.values).join('\n');
  expect(plan).toMatch(/Index Scan using shops_by_position .*actual .* rows=21\b/);
});

test.each([
  ['a diagonal', '41 + n / 1e6, 12 + n / 1e6'],
  ['a meridian', '41 + n / 1e6, 12'],
])('the index stays compact if shops are inserted in order along %s', async (_line, coordinatesSql) => {
  const shopCount = 1000;
  await using client = await connectToDatabase(writer.databaseUrl);
  // The index of the real table may still hold the deleted shops of other tests.
  await client.query(
    `CREATE TEMPORARY TABLE shop_copies (LIKE shops INCLUDING ALL);
     INSERT INTO shop_copies (name, type_id, latitude, longitude)
     SELECT 'Shop', 1, ${coordinatesSql} FROM generate_series(1, ${shopCount}) n`,
  );
  const {
    rows: [{ size }],
  } = await client.query(
    `SELECT pg_relation_size(indexrelid) AS size FROM pg_index
     WHERE indrelid = 'shop_copies'::regclass AND pg_get_indexdef(indexrelid) LIKE '%shop_position%'`,
  );
  expect(size / shopCount).toBeLessThan(400);
});

test('pages neither skip nor repeat shops with identical coordinates', async () => {
  const colocatedIds: number[] = [];
  for (let count = 0; count < 7; count++) colocatedIds.push(await createShopAt(5, 5));
  // The update moves the row to the end of the heap, so that physical order differs from id order.
  await writer.patch(`/shops/${colocatedIds[0]}`, { score: 1 });
  const pages = await Promise.all([1, 2, 3].map((page) => findNear(4, 4, { page, pageSize: 3 })));
  expect(getIds(pages.flat())).toEqual(colocatedIds);
});

test('applies the typeId, tags and name filters', async () => {
  await createShopAt(0, 1);
  const [typed, tagged] = [
    await createShopAt(0, 2, { typeId: 2 }),
    await createShopAt(0, 3, { tags: ['A b', 'c'], name: 'Élan' }),
  ];
  expect(getIds(await findNear(0, 0, { typeId: 2, pageSize: 1 }))).toEqual([typed]);
  expect(getIds(await findNear(0, 0, { tags: 'C,ab', pageSize: 1 }))).toEqual([tagged]);
  expect(getIds(await findNear(0, 0, { name: 'elan', pageSize: 1 }))).toEqual([tagged]);
});

test('invalidates the second page on every kind of write to a shop on the first page', async () => {
  const matchingFields = { name: 'Fit', tags: ['fit'], typeId: 1, latitude: 0, longitude: 1 };
  const getSecondPage = async () =>
    getIds(await findNear(0, 0, { name: 'fit', tags: 'fit', typeId: 1, page: 2, pageSize: 1 }));
  const unchangedId = await createShopAt(0, 2, { ...matchingFields, longitude: 2 });
  expect(await getSecondPage()).toEqual([]);
  const changedId = await createShopAt(0, 1, matchingFields);
  for (const patch of [{ name: 'x' }, { tags: [] }, { typeId: 2 }, { latitude: null }, { longitude: null }]) {
    expect(await getSecondPage()).toEqual([unchangedId]);
    await writer.patch(`/shops/${changedId}`, patch);
    expect(await getSecondPage()).toEqual([]);
    await writer.patch(`/shops/${changedId}`, matchingFields);
  }
  expect(await getSecondPage()).toEqual([unchangedId]);
  await runSql(writer.databaseUrl, `UPDATE shops SET longitude = 3 WHERE id = ${changedId}`);
  await waitForAssertion(async () => expect(await getSecondPage()).toEqual([changedId]));
  await writer.delete(`/shops/${unchangedId}`);
  expect(await getSecondPage()).toEqual([]);
});

test('returns a new price without repeating the distance query', async () => {
  const id = await createShopAt(0, 1);
  await findNear(0, 0);
  await writer.patch(`/shops/${id}`, { avgPrice: 3 });
  const queries = await reader.captureQueries(async () =>
    expect((await reader.get('/shops/near?latitude=0&longitude=0')).body).toMatchObject([{ avgPrice: 3 }]),
  );
  expect(queries).toEqual([expect.stringContaining('id = ANY')]);
});

test('never returns new coordinates with the old distance when a shop moves during the search', async () => {
  const [moved, unmoved] = [await createShopAt(0, 1), await createShopAt(0, 2)];
  const repository = reader.app.get(DiscoveryRepository);
  const load = repository.loadNearShops.bind(repository);
  using _spy = jest.spyOn(repository, 'loadNearShops').mockImplementationOnce(async (key) => {
    const rows = await load(key);
    await writer.patch(`/shops/${moved}`, { longitude: 3 });
    return rows;
  });
  expect(await findNear(0, 0)).toEqual([
    [unmoved, 222_390],
    [moved, 333_585],
  ]);
});

test.each([
  ['longitude=0', 'latitude'],
  ['latitude=&longitude=0', 'latitude'],
  ['latitude=90.1&longitude=0', 'latitude'],
  ['latitude=0&longitude=181', 'longitude'],
  ['latitude=0&longitude=0x10', 'longitude'],
  ['latitude=0&longitude=1e999', 'longitude'],
  ['latitude=0&longitude=0&radius=-1', 'radius'],
  ['latitude=0&longitude=0&page=11&pageSize=100', 'page'],
  ['latitude=0&longitude=0&lat=1', 'lat'],
])('rejects %s', async (query, field) => {
  expectProblem(await reader.get(`/shops/near?${query}`), 400, field);
});

test('accepts coordinates so small that their sine underflows', async () => {
  const id = await createShopAt(5e-324, 1e-200);
  expect(await findNear('1e-320', '1e-200')).toEqual([[id, 0]]);
});
