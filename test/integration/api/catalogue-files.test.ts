import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { parse } from 'csv-parse/sync';
import { Database } from '../../../apps/api/src/common/database/database.js';
import {
  BATCH_SIZE,
  CatalogueRepository,
} from '../../../apps/api/src/shop/catalogue/catalogue.repository.js';
import { CatalogueService } from '../../../apps/api/src/shop/catalogue/catalogue.service.js';
import {
  type Api,
  connectToDatabase,
  createSettings,
  runSql,
  startApi,
  waitForBlockedQuery,
} from '../../support/api.js';
import { createTempDirectory } from '../../support/servers.js';
import { lockRows } from '../../support/trade.js';

let api: Api;
let catalogue: CatalogueService;

beforeAll(async () => {
  api = await startApi(await createSettings());
  catalogue = new CatalogueService(new CatalogueRepository(api.app.get(Database)));
  await api.create('/shop-types', { name: 'Any' });
});
beforeEach(async () => void (await api.app.get(Database).execute('DELETE FROM shops')));
afterAll(() => api.close());

/** Imports `content`, and returns the counts, or else the errors followed by the summary. */
async function importFile(content: string | Buffer, { dryRun = false } = {}) {
  const path = join(createTempDirectory(), 'shops');
  writeFileSync(path, content);
  const messages: string[] = [];
  const onErrors = (errors) =>
    messages.push(...errors.map(({ rowNumber, field, message }) => `${rowNumber}: ${field} ${message}`));
  return catalogue
    .importShops(path, { dryRun, onProgress: () => {}, onErrors })
    .catch((error) => [...messages, error.message]);
}

async function exportFile(name: string) {
  const path = join(createTempDirectory(), name);
  await catalogue.exportShops(path);
  return readFileSync(path, 'utf8');
}

const listShops = async () => (await api.get('/shops')).body;
const createCounts = (added: number, updated: number, unchanged: number) => ({ added, updated, unchanged });

describe('file formats', () => {
  const HEADER = 'externalId,name,typeId,latitude,avgPrice,tags';
  const ROW = '007,"Café, ""Nuit""",1,-41.125,1250.5,"vegan, wi-fi"';
  const SEMICOLON_HEADER = HEADER.replaceAll(',', ';');
  const formatSemicolonRow = (latitude: string, price: string) =>
    `${SEMICOLON_HEADER}\n007;"Café, ""Nuit""";1;${latitude};${price};vegan, wi-fi`;
  const SHOP = {
    externalId: '007',
    name: 'Café, "Nuit"',
    typeId: 1,
    latitude: -41.125,
    avgPrice: 1250.5,
    tags: ['vegan', 'wi-fi'],
  };

  test.each(
    Object.entries({
      'plain CSV': `${HEADER}\n${ROW}\n`,
      'a byte order mark and CRLF': `\ufeff${HEADER}\r\n${ROW}\r\n`,
      'CR line endings': `${HEADER}\r${ROW}\r`,
      semicolons: formatSemicolonRow('-41.125', '1250.5'),
      'decimal commas': formatSemicolonRow('-41,125', '1250,50'),
      'thousands separators': formatSemicolonRow('−41,125', '1.250,50'),
      'tabs and empty cells': `area\t${HEADER.replaceAll(',', '\t')}\tscore\n\t007\tCafé, "Nuit"\t1\t-41.125\t1,250.50\tvegan;wi-fi\t`,
      'headers in any case and spacing': `External ID, NAME ,type_id,Latitude,Avg-Price,TAGS\n${ROW}`,
      'empty rows and columns': `\n${HEADER},,\n,,,,,,,\n\n${ROW},,\n , ,\n`,
      'title rows': `sep=,\n"Shops; March",,,,,\nThe 5" list\n\n${HEADER}\n${ROW}`,
      'JSON Lines': `\ufeff\r\n${JSON.stringify(SHOP)}\r\n\r\n`,
    }),
  )('reads %s', async (_, content) => {
    expect(await importFile(content)).toEqual(createCounts(1, 0, 0));
    expect(await listShops()).toMatchObject([SHOP]);
  });

  test.each([
    [
      'an ambiguous number',
      formatSemicolonRow('1', '1.250'),
      '2: avgPrice 1.250 is ambiguous. Write 1250 or 1.2500',
    ],
    ['a legacy encoding', Buffer.from(`${HEADER}\n${ROW}`, 'latin1'), 'save it as "CSV UTF-8"'],
    ['an unknown column', 'name,typeId,phone\nA,1,5', 'unknown columns: ["phone"]'],
    ['a repeated column', 'name,typeId,Name\nA,1,B', 'two columns for name'],
    ['no header', 'A,1', 'must name the columns'],
    ['no content', '', 'must name the columns'],
    ['an unclosed quote', 'name,typeId\nA,1\n"B,1\nC,1', 'Row 3 is not valid CSV'],
    ['text after a closing quote', 'name,typeId\nA,1\n"B" bar,1\nC,1', 'Row 3 is not valid CSV'],
    ['an oversized line', `{"name": "A"}\n{"name": "${'x'.repeat(2_000_000)}"}`, 'Row 2 is longer than'],
    ['an unquoted delimiter', 'typeId,name\n1,Salt, Pepper', '2: the row has a value in column 3'],
    ['a JSON array', '[\n{"name": "A", "typeId": 1}]', 'one object per line'],
    ['invalid JSON', '{"name": "A", "typeId": 1}\n{"name": \0', '2: the row is not a JSON object'],
  ])('rejects %s', async (_, content, message) => {
    expect(await importFile(content)).toContainEqual(expect.stringContaining(message));
    expect(await listShops()).toEqual([]);
  });
});

test('names every invalid row and field, and imports none of the valid rows', async () => {
  const validRows = Array.from({ length: BATCH_SIZE }, (_, index) => `${index},Stall,1,`);
  const rows = ['externalId,name,typeId,score', 'a,,9,6', '', ...validRows, '0,Copy,1,', 'b,Short'];
  expect(await importFile(rows.join('\n'))).toEqual([
    '2: name must not be blank',
    '2: score must be a number from 0 to 5',
    '2: typeId 9 matches no shop type',
    `${BATCH_SIZE + 4}: externalId is also in row 4`,
    `${BATCH_SIZE + 5}: the row has 2 cells, but the header has 4`,
    'Errors in the file: 5.',
  ]);
  expect(await listShops()).toEqual([]);
});

test('upserts by externalId, keeps the fields that the file omits, and evicts the caches', async () => {
  const { id } = await api.create('/shops', {
    name: 'Old',
    typeId: 1,
    externalId: 'a',
    area: 'Quay',
    score: 3,
  });
  const content = 'externalId,name,typeId,score\na,Größe,1,\nb,New,1,4\n,Without a key,1,2';
  const before = await listShops();
  expect(await importFile(content, { dryRun: true })).toEqual(createCounts(2, 1, 0));
  expect(await runSql(api.databaseUrl, 'SELECT name FROM shops')).toEqual([{ name: before[0].name }]);

  expect(await importFile(content)).toEqual(createCounts(2, 1, 0));
  expect(await listShops()).toMatchObject([
    { id, name: 'Größe', area: 'Quay', score: null },
    { externalId: 'b', score: 4, images: [], closed: false },
    { externalId: null },
  ]);
  expect(await api.getShopIds({ name: 'grosse' })).toEqual([id]);

  const loadRowVersions = () => runSql(api.databaseUrl, 'SELECT xmin::text FROM shops ORDER BY id');
  const rowVersions = await loadRowVersions();
  expect(await importFile(content)).toEqual(createCounts(0, 0, 3));
  expect(await loadRowVersions()).toEqual(rowVersions);
});

test('matches thousands of rows that have the same name and no externalId', async () => {
  const rows = Array.from({ length: 5000 }, (_, index) => `Chain,1,${index / 70},"a, b"`);
  const header = 'name,typeId,latitude,tags';
  expect(await importFile([header, ...rows].join('\n'))).toEqual(createCounts(5000, 0, 0));
  await runSql(api.databaseUrl, `UPDATE shops SET score = 4, address = 'Quay 1' WHERE latitude = 1`);
  expect(await importFile([header, ...rows, 'Chain,1,1,a'].join('\n'))).toEqual(createCounts(1, 0, 5000));
});

test('matches thousands of JSON objects that have the same name and different keys', async () => {
  const optionalFields = Object.entries({
    area: 'A',
    address: 'B',
    openHours: 'C',
    score: 1,
    longitude: 2,
    tags: ['d'],
    images: [],
    closed: true,
  });
  const lines = Array.from({ length: 5000 }, (_, index) => {
    const fields = Object.fromEntries(optionalFields.filter((_field, bit) => index & (1 << bit)));
    return JSON.stringify({ name: 'Chain', typeId: 1, avgPrice: index, ...fields });
  });
  expect(await importFile(lines.join('\n'))).toEqual(createCounts(5000, 0, 0));
  expect(await importFile(lines.join('\n'))).toEqual(createCounts(0, 0, 5000));
});

test('an id identifies a shop only together with its name', async () => {
  const { id } = await api.create('/shops', { name: 'Kettle', typeId: 1 });
  const importRows = (rows: string) => importFile(`id,name,typeId,externalId\n${rows}`);
  expect(await importRows(`${id},Other,1,`)).toContainEqual(
    expect.stringContaining('2: id belongs to a shop named "Kettle"'),
  );
  expect(await importRows(`${id},Kettle,1,a\n${id},Kettle,1,b`)).toContain(
    '3: id identifies the same shop as row 2',
  );
  expect(await importRows(`${id},Other,1,b\n${id},Kettle,1,a`)).toEqual(createCounts(1, 1, 0));
  expect(await importRows(`${id},Kettle,1,`)).toEqual(createCounts(0, 0, 1));
  expect(await listShops()).toMatchObject([{ id, name: 'Kettle', externalId: 'a' }, { name: 'Other' }]);
});

test.each([
  ['CSV', 'externalId,name,typeId\n"A-101 ",Kettle,1'],
  ['JSON Lines', '{"externalId":" A-101\u00a0","name":"Kettle","typeId":1}'],
])('an externalId with surrounding spaces in %s identifies the same shop', async (_format, content) => {
  await api.create('/shops', { name: 'Kettle', typeId: 1, externalId: 'A-101' });
  expect(await importFile(content)).toEqual(createCounts(0, 0, 1));
});

test('rejects a row whose externalId lost its leading zeros, instead of duplicating its shop', async () => {
  await api.create('/shops', { name: 'Kettle', typeId: 1, externalId: '007' });
  const content = (await exportFile('shops.csv')).replace(',007,', ',7,');
  expect(await importFile(content)).toEqual([
    expect.stringContaining('2: externalId is "7", but the shop with this id and name has "007"'),
    'Errors in the file: 1.',
  ]);
});

test('does not deadlock with the deletion of a user who reviewed the shops in another order than the file', async () => {
  const low = await api.create('/shops', { name: 'Old', typeId: 1, externalId: 'low' });
  await api.create('/shops', { name: 'Old', typeId: 1, externalId: 'high' });
  const user = await api.create('/users', { phone: '+12025550133', nickname: 'leaving' });
  await using client = await connectToDatabase(api.databaseUrl);
  await client.query(
    `INSERT INTO reviews (author_id, shop_id, rating, text) SELECT $1, id, 3, 'Fair.' FROM shops`,
    [user.id],
  );
  // The deletion locks the shops in id order. This pauses it after the first one.
  await client.query(`BEGIN; SELECT FROM shops WHERE id = ${low.id} FOR NO KEY UPDATE`);
  const result = importFile(`externalId,name,typeId\nhigh,New,1${'\n'.repeat(BATCH_SIZE)}low,New,1`);
  await waitForBlockedQuery(api.databaseUrl);
  await client.query(`DELETE FROM users WHERE id = '${user.id}'; COMMIT`);
  expect(await result).toEqual(createCounts(0, 2, 0));
});

test('times out on a shop that stays locked, and releases the shops that it has locked', async () => {
  const free = await api.create('/shops', { name: 'Old', typeId: 1, externalId: 'free' });
  await api.create('/shops', { name: 'Old', typeId: 1, externalId: 'locked' });
  await using _rowLock = await lockRows(api.databaseUrl, 'shops', `external_id = 'locked'`);
  const result = importFile('externalId,name,typeId\nfree,New,1\nlocked,New,1');
  await waitForBlockedQuery(api.databaseUrl);
  expect((await api.patch(`/shops/${free.id}`, { score: 1 })).body).toMatchObject({ name: 'Old', score: 1 });
  expect(await result).toEqual([expect.stringContaining('Another session has kept a shop')]);
});

test('instances serve the old rows and accept writes until an import commits', async () => {
  const { id } = await api.create('/shops', { name: 'Old', typeId: 1, externalId: 'last' });
  const rows = Array.from({ length: BATCH_SIZE }, (_, index) => `${index},Stall,1`);
  await using client = await connectToDatabase(api.databaseUrl);
  // This blocks ANALYZE, which is the import's last statement, and no write.
  await client.query('BEGIN; LOCK shops IN SHARE UPDATE EXCLUSIVE MODE');
  const result = importFile(['externalId,name,typeId', ...rows, 'last,New,1'].join('\n'));
  await waitForBlockedQuery(api.databaseUrl);

  const other = await api.create('/shops', { name: 'Meanwhile', typeId: 1 });
  expect(await listShops()).toMatchObject([{ name: 'Old' }, other]);
  expect((await api.get(`/shops/${id + 1}`)).status).toBe(404);
  await client.query('COMMIT');
  expect(await result).toEqual(createCounts(BATCH_SIZE, 1, 0));
  expect((await listShops()).slice(0, 2)).toMatchObject([{ name: 'New' }, { name: 'Stall' }]);
  expect((await api.get(`/shops/${id + 1}`)).status).toBe(200);
});

describe('export', () => {
  const SHOPS = [
    { name: '=1+1', area: "'@SUM(A1)", address: '\t+x', openHours: '-', tags: ['=a', 'b'], longitude: -1e-7 },
    {
      name: ' "A", b;=c\u2028',
      address: 'One\r\nTwo',
      tags: ['a;b', '["c"]'],
      externalId: '007',
      avgPrice: 1.125,
    },
    {
      name: "'Tis",
      images: ['https://a.example/1,https://b.example/2', 'https://a.example/3 4.png'],
      closed: true,
    },
  ];
  const createShops = async () => {
    for (const shop of SHOPS) await api.create('/shops', { typeId: 1, ...shop });
  };

  test.each(['shops.csv', 'shops.jsonl'])('%s imports as the same shops', async (name) => {
    await createShops();
    const content = await exportFile(name);
    expect(await importFile(content)).toEqual(createCounts(0, 0, 3));
    await runSql(api.databaseUrl, 'DELETE FROM shops');
    expect(await importFile(content)).toEqual(createCounts(3, 0, 0));
    const lines = (await exportFile('again.jsonl')).trim().split('\n');
    expect(lines.map((line) => JSON.parse(line))).toMatchObject(SHOPS);
  });

  test('writes no CSV cell that a spreadsheet evaluates', async () => {
    await createShops();
    expect(parse(await exportFile('shops.csv'), { bom: true, columns: true })[0]).toMatchObject({
      name: "'=1+1",
      area: "''@SUM(A1)",
      address: "'\t+x",
      openHours: "'-",
      tags: "'=a, b",
      longitude: '-1e-7',
    });
  });
});
