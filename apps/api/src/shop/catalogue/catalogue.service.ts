import { stat } from 'node:fs/promises';
import { BadRequestException } from '@nestjs/common';
import { SetupError } from '../../common/config/settings.js';
import { isDatabaseTimeout } from '../../common/database/database-errors.js';
import type { ErrorBody, FieldError } from '../../common/validation/errors.js';
import { parseInput } from '../../common/validation/parse-input.js';
import type { Shop } from '../shops/shop.schemas.js';
import { readCatalogueFile, writeCatalogueFile } from './catalogue-file.js';
import {
  BATCH_SIZE,
  type CatalogueRepository,
  LOCK_TIMEOUT_SECONDS,
  type StagedRow,
} from './catalogue.repository.js';
import { catalogueRowSchema, type FileRow, type ImportCounts, type RowError } from './catalogue.schemas.js';

/** The approximate fraction of an import's duration that reading takes. It is used only to report progress. */
const READING_FRACTION = 0.4;

/** The options of `CatalogueService.importShops`. */
export interface ImportOptions {
  /** Checks the file and counts the changes, without making them. Default: false. */
  dryRun?: boolean;
  /** Receives the completed fraction of the work, from 0 to 1. */
  onProgress: (fraction: number, stage: string) => void;
  /** Receives every error in the file's rows, in batches and in order of row. */
  onErrors: (errors: readonly RowError[]) => void;
}

/** Imports and exports the shops as CSV or JSON Lines. */
export class CatalogueService {
  constructor(private readonly repository: CatalogueRepository) {}

  /**
   * Adds or updates one shop per row of the file at `path`, in one transaction.
   *
   * @throws SetupError if the file or any of its rows is invalid. Nothing is imported then.
   */
  importShops(path: string, { dryRun, onProgress, onErrors }: ImportOptions): Promise<ImportCounts> {
    return this.repository.runInTransaction(async () => {
      const { size } = await stat(path);
      onProgress(0, 'waiting for other imports');
      const lastRowNumber = await this.stageFile(
        readCatalogueFile(path, (byteCount) =>
          onProgress(READING_FRACTION * Math.min(byteCount / size, 1), 'reading'),
        ),
      );
      onProgress(READING_FRACTION, 'matching');
      const counts = await this.repository.planImport();

      let errorCount = 0;
      for await (const errors of this.repository.scanErrors()) {
        errorCount += errors.length;
        onErrors(errors);
      }
      if (errorCount > 0) throw new SetupError(`Errors in the file: ${errorCount.toLocaleString('en')}.`);
      if (dryRun || counts.added + counts.updated === 0) return counts;

      await this.repository.lockUpdatedShops().catch((cause: unknown) => {
        if (!isDatabaseTimeout(cause)) throw cause;
        const message = `Another session has kept a shop of the file locked for ${LOCK_TIMEOUT_SECONDS} s. Try again when it ends.`;
        throw new SetupError(message, { cause });
      });
      for (let first = 1; first <= lastRowNumber; first += BATCH_SIZE) {
        onProgress(READING_FRACTION + ((1 - READING_FRACTION) * first) / lastRowNumber, 'writing');
        await this.repository.applyRows(first, first + BATCH_SIZE - 1);
      }
      await this.repository.analyzeShops();
      return counts;
    });
  }

  /** Writes every shop, including closed ones, to the file at `path`. Returns the number of shops. */
  exportShops(path: string): Promise<number> {
    let shopCount = 0;
    async function* countShops(batches: AsyncIterable<Shop[]>): AsyncGenerator<Shop[]> {
      for await (const shops of batches) {
        shopCount += shops.length;
        yield shops;
      }
    }
    return this.repository.runInTransaction(async () => {
      await writeCatalogueFile(path, countShops(this.repository.scanShops()));
      return shopCount;
    });
  }

  /** Validates the rows and sends them to Postgres in batches. Returns the number of the last row. */
  private async stageFile(fileRows: AsyncIterable<FileRow>): Promise<number> {
    const typeIds = await this.repository.beginImport();
    const rows: StagedRow[] = [];
    const errors: RowError[] = [];
    let rowNumber = 0;
    for await (const fileRow of fileRows) {
      rowNumber = fileRow.rowNumber;
      const result = validateRow(fileRow, typeIds);
      if (Array.isArray(result)) errors.push(...result.map((error) => createRowError(rowNumber, error)));
      else rows.push(result);
      if (rows.length + errors.length >= BATCH_SIZE)
        await this.repository.stageRows(rows.splice(0), errors.splice(0));
    }
    await this.repository.stageRows(rows, errors);
    return rowNumber;
  }
}

/** Applies the rules of `POST /shops` to a row, and returns either the valid row or all of its errors. */
function validateRow(
  { rowNumber, values, errors: syntaxErrors }: FileRow,
  typeIds: ReadonlySet<number>,
): StagedRow | FieldError[] {
  const errors = [...syntaxErrors];
  if (values === undefined) return errors;
  const { data: typeId } = catalogueRowSchema.shape.typeId.safeParse(
    (values as Partial<Shop> | null)?.typeId,
  );
  if (typeId !== undefined && !typeIds.has(typeId))
    errors.push({ field: 'typeId', message: `${typeId} matches no shop type` });
  try {
    const {
      id,
      rating: _rating,
      reviewCount: _reviewCount,
      ...shop
    } = parseInput(catalogueRowSchema, values, 'the row');
    // A row without an externalId leaves that of its shop unchanged.
    shop.externalId ??= undefined;
    return errors.length > 0 ? errors : { rowNumber, id, shop };
  } catch (error) {
    if (!(error instanceof BadRequestException)) throw error;
    return [...errors, ...(error.getResponse() as ErrorBody).errors];
  }
}

/** An error can quote the file, whose control characters must reach neither Postgres nor a terminal. */
function createRowError(rowNumber: number, { field, message }: FieldError): RowError {
  const sanitizeText = (text: string): string => text.toWellFormed().replace(/\p{Cc}/gu, '\ufffd');
  return { rowNumber, field: sanitizeText(field), message: sanitizeText(message) };
}
