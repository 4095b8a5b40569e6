import { createReadStream, createWriteStream } from 'node:fs';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { stringify } from 'csv-stringify/sync';
import { SetupError } from '../../common/config/settings.js';
import type { Shop } from '../shops/shop.schemas.js';
import { CATALOGUE_FIELDS, type FileRow, MAX_ROW_LENGTH } from './catalogue.schemas.js';
import { formatCell } from './csv-cells.js';
import { readCsvRows } from './csv-reader.js';

const JSON_LINES_EXTENSION = /\.(jsonl|ndjson)$/i;

/** Excel assumes a legacy encoding for a CSV file without this prefix. */
const BYTE_ORDER_MARK = '\ufeff';

/** Streams the rows of a CSV or JSON Lines file. The first characters of the file determine its format. */
export async function* readCatalogueFile(
  path: string,
  onBytesRead: (byteCount: number) => void,
): AsyncGenerator<FileRow> {
  const chunks = readText(path, onBytesRead);
  const { value: sample = '' } = await chunks.next();
  // The stream's own disposal would throw a parser's error a second time.
  using stack = new DisposableStack();
  const input = stack.adopt(Readable.from(chunks), (stream) => stream.destroy());
  input.unshift(sample);
  if (/^\s*\[\s*\{/.test(sample))
    throw new SetupError('The file is a JSON array. Write one object per line instead.');
  yield* /^\s*\{/.test(sample) ? readJsonLines(input) : readCsvRows(input, sample);
}

/** Writes `batches` as JSON Lines if `path` ends in .jsonl or .ndjson, and otherwise as CSV. */
export function writeCatalogueFile(path: string, batches: AsyncIterable<readonly Shop[]>): Promise<void> {
  return pipeline(
    (JSON_LINES_EXTENSION.test(path) ? formatJsonLines : formatCsv)(batches),
    createWriteStream(path),
  );
}

async function* readText(
  path: string,
  onBytesRead: (byteCount: number) => void,
): AsyncGenerator<string, undefined> {
  const file = createReadStream(path);
  try {
    for await (const text of Readable.toWeb(file).pipeThrough(
      new TextDecoderStream('utf-8', { fatal: true }),
    )) {
      onBytesRead(file.bytesRead);
      yield text;
    }
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== 'ERR_ENCODING_INVALID_ENCODED_DATA') throw cause;
    throw new SetupError('The file is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".', { cause });
  }
}

async function* readJsonLines(input: Readable): AsyncGenerator<FileRow> {
  let rowNumber = 0;
  for await (const line of splitLines(input)) {
    rowNumber++;
    if (line.length > MAX_ROW_LENGTH)
      throw new SetupError(
        `Row ${rowNumber} is longer than ${MAX_ROW_LENGTH.toLocaleString('en')} characters.`,
      );
    if (line.trim() === '') continue;
    try {
      yield { rowNumber, values: JSON.parse(line), errors: [] };
    } catch (error) {
      const message = `is not a JSON object on one line: ${(error as Error).message}`;
      yield { rowNumber, values: undefined, errors: [{ field: 'the row', message }] };
    }
  }
}

/** `node:readline` also splits at U+2028 and U+2029, which a JSON string can contain. An oversized line ends the input. */
async function* splitLines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let partialLine = '';
  for await (const chunk of chunks) {
    const lines = (partialLine + chunk).split('\n');
    partialLine = lines.pop()!;
    yield* lines;
    if (partialLine.length > MAX_ROW_LENGTH) break;
  }
  yield partialLine;
}

async function* formatJsonLines(batches: AsyncIterable<readonly Shop[]>): AsyncGenerator<string> {
  for await (const shops of batches) yield shops.map((shop) => `${JSON.stringify(shop)}\n`).join('');
}

async function* formatCsv(batches: AsyncIterable<readonly Shop[]>): AsyncGenerator<string> {
  // An import trims unquoted cells, and a spreadsheet in another locale splits them at semicolons.
  const options = { record_delimiter: 'windows', quoted_match: /^\s|\s$|[;\t\r\n]/ } as const;
  yield BYTE_ORDER_MARK + stringify([CATALOGUE_FIELDS], options);
  for await (const shops of batches) {
    yield stringify(
      shops.map((shop) => CATALOGUE_FIELDS.map((field) => formatCell(field, shop[field]))),
      options,
    );
  }
}
