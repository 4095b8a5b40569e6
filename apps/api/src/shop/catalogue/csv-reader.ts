import { pipeline, type Readable } from 'node:stream';
import { CsvError, type Options, parse } from 'csv-parse';
import { parse as parseSync } from 'csv-parse/sync';
import { SetupError } from '../../common/config/settings.js';
import type { FieldError } from '../../common/validation/errors.js';
import { CATALOGUE_FIELDS, type CatalogueField, type FileRow, MAX_ROW_LENGTH } from './catalogue.schemas.js';
import { AmbiguousCellError, parseCell } from './csv-cells.js';

const DELIMITERS = [',', ';', '\t', '|'];
const MAX_HEADER_ROW_NUMBER = 20;

const PARSER_OPTIONS: Options = {
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  relax_quotes: true,
  trim: true,
  // Without a limit, an unclosed quote would buffer the rest of the file.
  max_record_size: MAX_ROW_LENGTH,
};

const FIELDS_BY_HEADER = new Map(CATALOGUE_FIELDS.map((field) => [normalizeHeader(field), field]));

interface CsvHeader {
  readonly delimiter: string;
  readonly rowNumber: number;
  /** The field of each column, or `undefined` if the column has no header. */
  readonly fields: ReadonlyArray<CatalogueField | undefined>;
}

/** Yields the non-empty rows below the header. `sample` is the start of `input`, which must contain the header. */
export async function* readCsvRows(input: Readable, sample: string): AsyncGenerator<FileRow> {
  const header = findHeader(sample);
  const parser = parse({ ...PARSER_OPTIONS, delimiter: header.delimiter });
  // An error in either stream also ends the loop below.
  pipeline(input, parser, () => {});
  let rowNumber = 0;
  try {
    for await (const cells of parser as AsyncIterable<string[]>) {
      if (++rowNumber > header.rowNumber && cells.some(Boolean)) yield parseRow(cells, rowNumber, header);
    }
  } catch (cause) {
    if (!(cause instanceof CsvError)) throw cause;
    throw new SetupError(
      `Row ${parser.info.records + 1} is not valid CSV. Check its quotes. ${cause.message}`,
      { cause },
    );
  }
}

function normalizeHeader(header: string): string {
  return header
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[\s_-]/g, '');
}

/** Finds the first row that has a `name` and a `typeId` column with any delimiter. Rows above it are titles. */
function findHeader(sample: string): CsvHeader {
  for (const delimiter of DELIMITERS) {
    // The sample can end inside a quoted cell, and a wrong delimiter can make any row invalid.
    const rows = parseSync(sample, {
      ...PARSER_OPTIONS,
      delimiter,
      to: MAX_HEADER_ROW_NUMBER,
      skip_records_with_error: true,
    });
    for (const [index, cells] of rows.entries()) {
      const fields = cells.map((cell) => FIELDS_BY_HEADER.get(normalizeHeader(cell)));
      if (!fields.includes('name') || !fields.includes('typeId')) continue;
      validateHeader(cells, fields);
      return { delimiter, rowNumber: index + 1, fields };
    }
  }
  throw new SetupError(
    `The file is neither JSON Lines nor CSV with a header. One of its first ${MAX_HEADER_ROW_NUMBER} rows must name the columns, including name and typeId.`,
  );
}

function validateHeader(cells: readonly string[], fields: CsvHeader['fields']): void {
  const unknownHeaders = cells.filter((cell, index) => cell !== '' && !fields[index]);
  if (unknownHeaders.length > 0) {
    throw new SetupError(
      `The header has unknown columns: ${JSON.stringify(unknownHeaders)}. Remove them, or use these names: ${CATALOGUE_FIELDS.join(', ')}.`,
    );
  }
  const duplicateField = fields.find((field, index) => field && fields.indexOf(field) < index);
  if (duplicateField) throw new SetupError(`The header has two columns for ${duplicateField}. Remove one.`);
}

function parseRow(cells: readonly string[], rowNumber: number, { fields, delimiter }: CsvHeader): FileRow {
  const columnCount = fields.findLastIndex(Boolean) + 1;
  const extraIndex = cells.findIndex((cell, index) => cell !== '' && !fields[index]);
  if (extraIndex !== -1 || cells.length < columnCount) {
    const message =
      extraIndex === -1
        ? `has ${cells.length} cells, but the header has ${columnCount}`
        : `has a value in column ${extraIndex + 1}, which has no header. Quote any cell that contains ${JSON.stringify(delimiter)}`;
    return { rowNumber, values: undefined, errors: [{ field: 'the row', message }] };
  }

  const values: Record<string, unknown> = {};
  const errors: FieldError[] = [];
  for (const [index, field] of fields.entries()) {
    try {
      if (field) values[field] = parseCell(field, cells[index]!, delimiter);
    } catch (error) {
      if (!(error instanceof AmbiguousCellError)) throw error;
      errors.push({ field: field!, message: error.message });
    }
  }
  return { rowNumber, values, errors };
}
