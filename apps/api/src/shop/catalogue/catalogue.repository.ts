import { z } from 'zod';
import { formatColumnList, formatColumnName } from '../../common/database/columns.js';
import type { Database } from '../../common/database/database.js';
import { runWithoutStatementTimeout } from '../../common/database/statement-timeout.js';
import { addSearchColumns } from '../shops/shop.repository.js';
import { newShopSchema, type Shop, shopRowSchema, type ValidNewShop } from '../shops/shop.schemas.js';
import type { ImportCounts, RowError } from './catalogue.schemas.js';

/** The number of rows that one statement sends, receives or writes. */
export const BATCH_SIZE = 2000;

/** The id of the advisory lock that serializes imports. */
export const IMPORT_LOCK_ID = 0x69_6d_70_74; // "impt" in ASCII

/** The writers of the shops that an import has locked wait for it, so this is less than their statement timeout. */
export const LOCK_TIMEOUT_SECONDS = 5;

const SEARCH_FIELDS = ['foldedName', 'foldedFrom', 'foldedTags', 'foldedTagsFrom'];
const WRITABLE_FIELDS = [...Object.keys(newShopSchema.shape), ...SEARCH_FIELDS];
const WRITABLE_COLUMNS = WRITABLE_FIELDS.map(formatColumnName).join(', ');
const COLUMNS_BY_FIELD = new Map(
  WRITABLE_FIELDS.map((field) => [field, formatColumnName(field).slice(1, -1)]),
);

/** The shop that the row `staged` would add. */
const NEW_SHOP_SQL = `jsonb_populate_record(NULL::shops, '{"images": [], "tags": [], "closed": false}' || staged.fields)`;

// The connection check ends the statement of a killed command. Postgres on Windows rejects that setting.
const CONFIGURE_TRANSACTION_SQL = `
  SET LOCAL statement_timeout = 0;
  SET LOCAL work_mem = '32MB';
  DO 'BEGIN SET LOCAL client_connection_check_interval = 1000; EXCEPTION WHEN invalid_parameter_value THEN END'`;

// `fields` holds only the columns that the file's row sets, so that the others keep their values.
const CREATE_STAGING_TABLES_SQL = `
  CREATE TEMPORARY TABLE import_rows (
    row_number integer PRIMARY KEY, id integer, external_id text, name text, fields jsonb, search_fields jsonb
  ) ON COMMIT DROP;
  CREATE TEMPORARY TABLE import_errors (row_number integer, field text, message text) ON COMMIT DROP`;

/**
 * Decides what happens to each row. An id identifies a shop only together with its name, because the file may come
 * from another database. A row that identifies no shop is new, unless an identical shop exists.
 */
const PLAN_SQL = `
  ANALYZE import_rows (id, external_id, name);
  CREATE TEMPORARY TABLE import_plan ON COMMIT DROP AS
  SELECT row_number, shops.id AS shop_id,
    CASE WHEN shops.id IS NULL THEN 'added'
      WHEN jsonb_populate_record(shops, staged.fields) IS NOT DISTINCT FROM shops THEN 'unchanged'
      ELSE 'updated' END AS effect
  FROM import_rows staged
  LEFT JOIN shops by_external_id USING (external_id)
  LEFT JOIN shops by_id ON (by_id.id, by_id.name) = (staged.id, staged.name)
    AND (by_id.external_id IS NULL OR staged.external_id IS NULL)
  LEFT JOIN shops ON shops.id = coalesce(by_external_id.id, by_id.id);
  ALTER TABLE import_plan ADD PRIMARY KEY (row_number);
  ANALYZE import_plan;

  -- Rows and shops are reduced to the columns that the file uses, so that a hash join compares them. Comparing every
  -- row with every shop of its name would be quadratic if many shops have the same name.
  WITH unused_columns AS (
    SELECT ARRAY(
      SELECT attname::text FROM pg_attribute WHERE attrelid = 'shops'::regclass
      EXCEPT SELECT jsonb_object_keys(fields) FROM import_rows WHERE external_id IS NULL))
  UPDATE import_plan plan SET effect = 'unchanged' FROM import_rows staged
  WHERE staged.row_number = plan.row_number AND effect = 'added' AND external_id IS NULL
    AND to_jsonb(${NEW_SHOP_SQL}) - (TABLE unused_columns) IN (
      SELECT to_jsonb(shops) - (TABLE unused_columns) FROM shops
      WHERE name IN (SELECT name FROM import_rows WHERE external_id IS NULL));

  INSERT INTO import_errors
  SELECT row_number, 'externalId', format('is also in row %s', first_row_number) FROM (
    SELECT row_number, min(row_number) OVER (PARTITION BY external_id) AS first_row_number
    FROM import_rows WHERE external_id IS NOT NULL
  ) numbered WHERE row_number > first_row_number;

  INSERT INTO import_errors
  SELECT row_number, 'id', format('identifies the same shop as row %s', first_row_number) FROM (
    SELECT row_number, min(row_number) OVER (PARTITION BY shop_id) AS first_row_number
    FROM import_plan WHERE shop_id IS NOT NULL
  ) numbered
  WHERE row_number > first_row_number AND NOT EXISTS (SELECT FROM import_errors WHERE row_number = numbered.row_number)
  UNION ALL
  SELECT row_number, 'id', format(
    'belongs to a shop named %s. To rename that shop, give it an externalId first. To add a shop, clear the id',
    to_json(shops.name))
  FROM import_plan JOIN import_rows staged USING (row_number) JOIN shops USING (id)
  WHERE effect = 'added' AND staged.external_id IS NULL
  UNION ALL
  SELECT row_number, 'externalId', format(
    'is %s, but the shop with this id and name has %s. To update that shop, restore its externalId. To add a shop, clear the id',
    to_json(staged.external_id), to_json(shops.external_id))
  FROM import_plan JOIN import_rows staged USING (row_number) JOIN shops USING (id, name)
  WHERE effect = 'added'`;

const typeIdsRowSchema = z.object({ ids: z.int().array() });
const countsRowSchema = z.object({ added: z.int(), updated: z.int(), unchanged: z.int() });
const errorRowSchema = z.object({ rowNumber: z.int(), field: z.string(), message: z.string() });

/** A valid row of a file. */
export interface StagedRow {
  readonly rowNumber: number;
  readonly id: number | null | undefined;
  readonly shop: ValidNewShop;
}

/**
 * The SQL of imports and exports. An import collects its rows in temporary tables, so that the size of a file
 * does not affect this process's memory. Call every other method inside `runInTransaction`.
 */
export class CatalogueRepository {
  constructor(private readonly database: Database) {}

  /** Runs `work` in a transaction whose statements have no timeout. */
  runInTransaction<Result>(work: () => Promise<Result>): Promise<Result> {
    return runWithoutStatementTimeout(() =>
      this.database.transaction('READ COMMITTED', async () => {
        await this.database.execute(CONFIGURE_TRANSACTION_SQL);
        return work();
      }),
    );
  }

  /** Waits for any other import to end, and creates the temporary tables. Returns the ids of the shop types. */
  async beginImport(): Promise<Set<number>> {
    await this.database.execute('SELECT pg_advisory_xact_lock($1)', [IMPORT_LOCK_ID]);
    await this.database.execute(
      `SET LOCAL lock_timeout = '${LOCK_TIMEOUT_SECONDS}s'; ${CREATE_STAGING_TABLES_SQL}`,
    );
    const { ids } = await this.database.queryRow(
      typeIdsRowSchema,
      'SELECT ARRAY(SELECT id FROM shop_types) AS ids',
    );
    return new Set(ids);
  }

  async stageRows(rows: readonly StagedRow[], errors: readonly RowError[]): Promise<void> {
    const records = rows.map(({ rowNumber, id, shop }) => {
      const { foldedName, foldedFrom, foldedTags, foldedTagsFrom } = addSearchColumns(shop);
      return {
        row_number: rowNumber,
        id,
        external_id: shop.externalId,
        name: shop.name,
        fields: convertToColumns(shop),
        search_fields: convertToColumns({ foldedName, foldedFrom, foldedTags, foldedTagsFrom }),
      };
    });
    await this.database.execute(
      `WITH staged AS (INSERT INTO import_rows SELECT * FROM jsonb_populate_recordset(NULL::import_rows, $1))
       INSERT INTO import_errors SELECT * FROM jsonb_to_recordset($2) errors ("rowNumber" integer, field text, message text)`,
      [JSON.stringify(records), JSON.stringify(errors)],
    );
  }

  /** Matches the staged rows with shops, records the errors that this reveals, and counts the rows by effect. */
  async planImport(): Promise<ImportCounts> {
    await this.database.execute(PLAN_SQL);
    const counts = Object.keys(countsRowSchema.shape).map(
      (effect) => `count(*) FILTER (WHERE effect = '${effect}')::int AS ${effect}`,
    );
    return this.database.queryRow(countsRowSchema, `SELECT ${counts.join(', ')} FROM import_plan`);
  }

  /** Yields every recorded error, in order of row. */
  scanErrors(): AsyncGenerator<RowError[]> {
    return this.scanRows(
      errorRowSchema,
      `SELECT ${formatColumnList(errorRowSchema)} FROM import_errors ORDER BY 1, 2`,
    );
  }

  /** Locks the shops to update in id order, as the trigger on `reviews` does, so that the two cannot deadlock. */
  async lockUpdatedShops(): Promise<void> {
    await this.database.execute(
      `SELECT count(*) FROM (
         SELECT FROM shops WHERE id IN (SELECT shop_id FROM import_plan WHERE effect = 'updated')
         ORDER BY id FOR NO KEY UPDATE
       ) locked`,
    );
  }

  /** Writes the planned changes of the rows numbered `first` to `last`. Triggers evict the caches at the commit. */
  async applyRows(first: number, last: number): Promise<void> {
    const buildRowsSql = (effect: string): string => `(
      SELECT row_number, shop_id, fields || search_fields AS fields FROM import_plan JOIN import_rows USING (row_number)
      WHERE effect = '${effect}' AND import_plan.row_number BETWEEN $1 AND $2 AND import_rows.row_number BETWEEN $1 AND $2
    ) staged`;
    await this.database.execute(
      `UPDATE shops SET (${WRITABLE_COLUMNS}) = (SELECT ${WRITABLE_COLUMNS} FROM jsonb_populate_record(shops, staged.fields))
       FROM ${buildRowsSql('updated')} WHERE id = shop_id`,
      [first, last],
    );
    await this.database.execute(
      `INSERT INTO shops (${WRITABLE_COLUMNS}) SELECT ${WRITABLE_COLUMNS} FROM ${buildRowsSql('added')}, ${NEW_SHOP_SQL}
       ORDER BY row_number`,
      [first, last],
    );
  }

  /** Updates the planner's statistics, so that lists use the right indexes as soon as the import commits. */
  async analyzeShops(): Promise<void> {
    await this.database.execute('ANALYZE shops');
  }

  /** Yields every shop of one snapshot, in order of id. */
  scanShops(): AsyncGenerator<Shop[]> {
    return this.scanRows(shopRowSchema, `SELECT ${formatColumnList(shopRowSchema)} FROM shops ORDER BY id`);
  }

  private async *scanRows<Row>(rowSchema: z.ZodType<Row>, sql: string): AsyncGenerator<Row[]> {
    await this.database.execute(`DECLARE catalogue_rows NO SCROLL CURSOR FOR ${sql}`);
    for (;;) {
      const rows = await this.database.queryRows(rowSchema, `FETCH ${BATCH_SIZE} FROM catalogue_rows`);
      if (rows.length === 0) return;
      yield rows;
    }
  }
}

function convertToColumns(values: object): object {
  return Object.fromEntries(
    Object.entries(values).map(([field, value]) => [COLUMNS_BY_FIELD.get(field), value]),
  );
}
