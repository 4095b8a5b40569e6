import { z } from 'zod';
import type { FieldError } from '../../common/validation/errors.js';
import { rowId, strictObject } from '../../common/validation/fields.js';
import { newShopSchema, shopRowSchema } from '../shops/shop.schemas.js';

/** Validates a row of a catalogue file. The read-only fields of an export are accepted, and never written. */
export const catalogueRowSchema = strictObject({
  id: rowId.nullable().optional(),
  ...newShopSchema.shape,
  rating: z.unknown().optional(),
  reviewCount: z.unknown().optional(),
});

/** The name of a field in a catalogue file. */
export type CatalogueField = keyof typeof catalogueRowSchema.shape;

/** The columns of an export, in order. */
export const CATALOGUE_FIELDS = Object.keys(shopRowSchema.shape) as CatalogueField[];

/** The maximum number of characters in one row of a file. */
export const MAX_ROW_LENGTH = 1_000_000;

/** A row of a file before validation. `rowNumber` counts from 1, and includes headers and empty rows. */
export interface FileRow {
  readonly rowNumber: number;
  /** `undefined` if the row could not be split into fields. */
  readonly values: unknown;
  /** The errors in the row's syntax. */
  readonly errors: readonly FieldError[];
}

/** An error in one field of one row. */
export interface RowError extends FieldError {
  readonly rowNumber: number;
}

/** The number of rows of a file, by their effect. */
export interface ImportCounts {
  readonly added: number;
  readonly updated: number;
  readonly unchanged: number;
}
