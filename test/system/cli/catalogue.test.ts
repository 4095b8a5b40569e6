import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { IMPORT_LOCK_ID } from '../../../apps/api/src/shop/catalogue/catalogue.repository.js';
import { connectToDatabase, createSettings, startApi, waitForBlockedQueries } from '../../support/api.js';
import { runCommand, startCommand } from '../../support/cli.js';
import { createTempDirectory } from '../../support/servers.js';

test('import reports errors or counts, and a running instance and export show its rows', async () => {
  const settings = await createSettings();
  await using api = await startApi(settings);
  await api.create('/shop-types', { name: 'Any' });
  const directory = createTempDirectory();
  const importText = (text: string, ...options: string[]) => {
    writeFileSync(join(directory, 'in.csv'), text);
    return runCommand(['import', 'shops', 'in.csv', ...options], settings, directory);
  };

  expect(await importText('name;typeId\nKettle;2')).toEqual({
    code: 1,
    stdout: '',
    stderr:
      'Row 2: typeId 2 matches no shop type.\nNothing was imported from in.csv. Errors in the file: 1.\n',
  });
  expect((await importText('name;typeId\nKettle;1', '--dry-run')).stdout).toMatch(/^Dry run.*\nadded +1\n/);
  expect(await api.getShopIds()).toEqual([]);
  expect(await importText('name;typeId\nKettle;1')).toMatchObject({ code: 0, stderr: '' });
  expect(await api.getShopIds()).toEqual([1]);

  await runCommand(['export', 'shops', 'out.csv'], { DATABASE_URL: settings.DATABASE_URL }, directory);
  expect(readFileSync(join(directory, 'out.csv'), 'utf8')).toMatch(/^\ufeffid,name,typeId,.*\r\n1,Kettle,1,/);
});

test('the statement of a killed import ends in Postgres', async () => {
  const settings = await createSettings();
  await runCommand(['migrate'], settings);
  const directory = createTempDirectory();
  writeFileSync(join(directory, 'in.csv'), 'name,typeId');
  // An import waits for this lock without a timeout, so only the lost connection can end its statement.
  await using otherImport = await connectToDatabase(settings.DATABASE_URL);
  await otherImport.query('SELECT pg_advisory_lock($1)', [IMPORT_LOCK_ID]);
  const { child } = startCommand(['import', 'shops', 'in.csv'], settings, directory);
  await waitForBlockedQueries(settings.DATABASE_URL, 1);
  child.kill('SIGKILL');
  await expect(waitForBlockedQueries(settings.DATABASE_URL, 0)).resolves.toBeUndefined();
});
